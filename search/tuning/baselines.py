"""Which baselines a study has. A baseline is a list of members, trained on the study's own folds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from raamil.features.view import View
from raamil.members import members
from raamil.members.blend import Blend
from raamil.nn.settings import TrainingSettings
from search.study.plan import Plan
from search.study.space import corners


@dataclass(frozen=True)
class Baseline:
    name: str
    blend: Blend
    settings: TrainingSettings
    ablates: int | None = None
    """The trial that it is a part of, if it depends on one."""

    @classmethod
    def of_member(cls, plan: Plan, name: str) -> "Baseline":
        """One member alone. A network among them may train for as many epochs as any trial."""
        return cls(name, Blend.alone(name), corners(plan.space)[1])


def baselines_of(plan: Plan, trial: int, settings: TrainingSettings) -> list[Baseline]:
    """For a winner: the same without region-affinity attention, and then each of the study's other members alone."""
    ablated = replace(settings, model="vanilla")
    ablation = Baseline(ablated.model, Blend.of_shares(settings), ablated, ablates=trial)
    alone = [Baseline.of_member(plan, name) for name in plan.members]
    return [ablation, *alone] if settings.uses_raa else alone


def partners_of(plan: Plan) -> Sequence[Baseline]:
    """The members that some trial may be blended with."""
    return [Baseline.of_member(plan, name) for name in plan.learnt or plan.shares]


def scout_optimism(plan: Plan, blend: Blend) -> float:
    """What a model owes to the scout's choice of scale."""
    view = View.from_changes(plan.view)
    return plan.scout_optimism if any(members()[name].shares_the_scale(view) for name in blend.weights) else 0.0

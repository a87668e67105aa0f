"""The cross-validated result that goes with a model version: raw, and corrected for what was chosen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from raamil.members import SEARCHED
from raamil.selection.learning_curve import LearningCurve
from raamil.selection.optimism import TrialCurve
from raamil.stats.intervals import Estimate
from raamil.stats.objectives import F1
from raamil.stats.pointing import PointingTables

IMAGES = "images"
"""The baseline that is the model without its clinical member."""


@dataclass(frozen=True)
class Figure:
    """One metric over the folds. Only an objective is ``corrected``."""

    mean: float
    std: float
    corrected: Estimate = field(default_factory=Estimate)


@dataclass(frozen=True)
class CrossValidated:
    model: str
    figures: Mapping[str, Figure]
    """By the metric's key. The outcome's main metric is the first."""

    @property
    def main(self) -> Figure:
        return next(iter(self.figures.values()))


@dataclass(frozen=True)
class Summary:
    trial: int
    complete_trials: int
    rows: Sequence[CrossValidated]
    """The winner's, and then the baselines'."""
    partners: Sequence[str] = ()
    """The members that the winner's network is blended with."""
    first_trial: int = 0
    """The first complete one."""
    gain: Estimate | None = None
    """The corrected figure, minus that of the first trial alone. A version of raamil 0.1 has none."""
    weights: Mapping[str, float] = field(default_factory=dict)
    """Each member's share of the say, where that was learnt."""
    pointing: PointingTables = field(default_factory=dict)
    """Out of fold. It is empty if no development patient has an abnormal mark."""
    regions_from: str = SEARCHED
    objective: str = F1.key
    images_blend: Mapping[str, Any] | None = None
    """The fields of the blend without the clinical member, where the model has one."""
    curve: LearningCurve | None = None
    by_trials: TrialCurve | None = None

    @property
    def result(self) -> Figure:
        """The winner's objective."""
        return self.rows[0].figures[self.objective]

    @property
    def corrected(self) -> Estimate:
        return self.result.corrected

    @property
    def baselines(self) -> list[str]:
        return [row.model for row in self.rows[1:]]


def p_in_words(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def interval(estimate: Estimate, sign: str = "") -> str:
    if not estimate.defined:
        return "undefined"
    return f"{estimate.value:{sign}z.3f} (95% CI {estimate.low:{sign}z.3f} to {estimate.high:{sign}z.3f})"

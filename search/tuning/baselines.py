"""Which baselines a study has, and what each one sees of a patient."""

from dataclasses import replace

import numpy as np

from raamil.features.foreign import ForeignEncoder
from raamil.features.tokeniser import Tokeniser
from raamil.features.view import View
from raamil.nn.bag import Bag
from raamil.nn.linear_member import bag_summary
from raamil.nn.settings import TrainingSettings
from search.study.plan import Plan
from search.study.presets import PAPER
from search.study.space import extremes

LINEAR = ("linear", "logistic", "majority")
"""The baselines with no network."""


def scout_optimism(plan: Plan, model: str) -> float:
    """What this model owes to the scout's choice of scale. On slides, the paper's recipe shares that scale."""
    return 0.0 if model == "majority" or (model == PAPER and "mpp" not in plan.view) else plan.scout_optimism


def baseline_names(plan: Plan, winner: TrainingSettings) -> list[str]:
    has = {"vanilla": winner.model == "raa", PAPER: plan.preset != PAPER, "linear": winner.linear_weight > 0}
    return [*(name for name in has if has[name]), "logistic", "majority"]


def network_baseline(
    name: str, plan: Plan, winner: TrainingSettings, tokeniser: Tokeniser
) -> tuple[TrainingSettings, Tokeniser]:
    """``vanilla`` is the winner without RAA. ``paper`` is the published recipe, with no search."""
    if name == "vanilla":
        return replace(winner, model="vanilla"), tokeniser
    unplaced = isinstance(tokeniser.encoder, ForeignEncoder) and not tokeniser.encoder.placed
    most_epochs = max(extremes(plan.space, "max_epochs"))
    return TrainingSettings(model="vanilla" if unplaced else "raa", max_epochs=most_epochs), paper_view(tokeniser)


def paper_view(tokeniser: Tokeniser) -> Tokeniser:
    """The last layer of whole images. A slide cannot be shrunk whole, and keeps the study's tiles."""
    view = tokeniser.view
    own = replace(view, layer=None, layers=None) if view.mpp else View(max_tiles=view.max_tiles)
    return Tokeniser(tokeniser.encoder, own)


def shares_tokens(baseline: Tokeniser, study: Tokeniser) -> bool:
    """Whether the study's bags hold all that the baseline needs."""
    return baseline.view in (study.view, replace(study.view, layers=None))


def linear_features(name: str, tokeniser: Tokeniser, bag: Bag) -> np.ndarray:
    return bag_summary(bag, tokeniser.shape[0]) if name == "linear" else tokeniser.layer_of(bag).mean_token()

"""The cross-validated result that goes with a model version: raw, and corrected for what was chosen."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from raamil import formats
from raamil.members import SEARCHED
from raamil.stats.intervals import Estimate
from raamil.stats.learning_curve import LearningCurve
from raamil.stats.objectives import AUC
from raamil.stats.pointing import PointingTables, pointing_from_dict

ONE_FOLDS_MODEL = "The corrected figure is that of one fold's model, and the ensemble of five usually does better."
"""It stands wherever that figure is shown."""
IMAGES = "images"
"""The baseline that is the model without its clinical member."""
_UNDEFINED = Estimate(math.nan, math.nan, math.nan)
FIGURE_NAMES = {
    "accuracy": "Accuracy",
    "weighted_f1": "Weighted F1",
    "roc_auc": "Weighted ROC-AUC",
    "pr_auc": "Weighted PR-AUC",
}


@dataclass(frozen=True)
class CrossValidated:
    model: str
    accuracy: float
    accuracy_std: float
    weighted_f1: float
    weighted_f1_std: float
    corrected: Estimate
    """The weighted F1."""
    roc_auc: float = math.nan
    roc_auc_std: float = math.nan
    corrected_auc: Estimate = _UNDEFINED

    def figures(self, objective: str) -> tuple[float, float, Estimate]:
        """Its mean and standard deviation over the folds, and the corrected figure."""
        if objective == AUC.flag:
            return self.roc_auc, self.roc_auc_std, self.corrected_auc
        return self.weighted_f1, self.weighted_f1_std, self.corrected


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
    objective: str = "f1"
    images_blend: Mapping[str, Any] | None = None
    """The fields of the blend without the clinical member, where the model has one."""
    curve: LearningCurve | None = None

    @property
    def corrected(self) -> Estimate:
        """The winner's objective."""
        return self.rows[0].figures(self.objective)[2]

    @property
    def baselines(self) -> list[str]:
        return [row.model for row in self.rows[1:]]

    def to_json(self) -> str:
        return formats.dumps("summary", asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "Summary":
        stored = formats.loads("summary", text, "The model version's summary")
        stored["rows"] = [
            CrossValidated(**row | {name: Estimate(**row[name]) for name in ("corrected", "corrected_auc")})
            for row in stored["rows"]
        ]
        stored["curve"] = stored["curve"] and LearningCurve.from_dict(stored["curve"])
        stored["gain"] = stored["gain"] and Estimate(**stored["gain"])
        stored["pointing"] = pointing_from_dict(stored["pointing"])
        return cls(**stored)


def p_in_words(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def interval(estimate: Estimate, sign: str = "") -> str:
    if not estimate.defined:
        return "undefined"
    return f"{estimate.value:{sign}z.3f} (95% interval {estimate.low:{sign}z.3f} to {estimate.high:{sign}z.3f})"

"""A diagnosis: a patient's truth is the number of their class, and a model's output is each class's probability."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from raamil.errors import listed
from raamil.nn.settings import TrainingSettings
from raamil.outcomes.class_assessment import ClassAssessment
from raamil.outcomes.outcome import BlendLoss, Outcome
from raamil.outcomes.table import Columns
from raamil.stats.calibration import Calibration, log_losses, log_softmax
from raamil.stats.logistic import Coefficients, fit_logistic, fit_tuned_logistic
from raamil.stats.objectives import ACCURACY, AUC, F1
from raamil.tables.values import class_key

if TYPE_CHECKING:
    from raamil.nn.loss import Loss

_LEAST_PROBABILITY = 1e-6
_LEAST_SPREAD = 1e-6


@dataclass(frozen=True)
class Classes(Outcome):
    """Every class counts alike in the losses, however few patients it has."""

    names: Sequence[str] = ()
    kind: Literal["classes"] = "classes"

    objectives = (F1, AUC)
    other_metrics = (ACCURACY,)
    assessment = ClassAssessment
    regression = "logistic regression"
    constant = ("majority class", "the class shares of the training patients")
    refuses = {"horizons": "gives times of follow-up, and needs --survival"}  # noqa: RUF012

    def describe(self, labels: Sequence[str]) -> str:
        return f"Diagnoses: {listed(sorted(set(labels)))}"

    def settled(self, development: Sequence[str]) -> Self:
        return replace(self, names=tuple(sorted(set(development))))

    def spelling(self, label: str) -> str | None:
        return next((name for name in self.names if class_key(name) == class_key(label)), None)

    def groups(self, labels: Sequence[str]) -> Sequence[str]:
        return labels

    def truth_of(self, labels: Sequence[str]) -> np.ndarray:
        return np.array([self.names.index(label) for label in labels])

    def strata(self, truth: np.ndarray) -> np.ndarray:
        return truth

    def loss(self, truth: np.ndarray, settings: TrainingSettings) -> "Loss":
        from raamil.nn.loss import FocalLoss, balanced_weights

        return FocalLoss(balanced_weights(truth.tolist(), self.width), settings.focal_gamma, settings.label_smoothing)

    def fit_linear(self, features: np.ndarray, truth: np.ndarray, *, tuned: bool = False) -> Coefficients:
        return fit_tuned_logistic(features, truth) if tuned else fit_logistic(features, truth)

    def fit_constant(self, truth: np.ndarray) -> np.ndarray:
        return np.log(np.bincount(truth))

    def outputs(self, logits: np.ndarray) -> np.ndarray:
        from scipy.special import softmax  # Here, since deciding takes numpy alone.

        return softmax(logits, axis=-1)

    def logits(self, outputs: np.ndarray) -> np.ndarray:
        """The log-odds, about their mean."""
        logs = np.log(np.maximum(outputs, _LEAST_PROBABILITY), dtype=float)
        return logs - logs.mean(axis=-1, keepdims=True)

    def spread(self, outputs: np.ndarray) -> float:
        """The root mean square of the log-odds between two classes."""
        variance = self.logits(outputs).var(axis=-1, ddof=1).mean()
        return max(float(np.sqrt(2 * variance)), _LEAST_SPREAD)

    def blend_loss(self, truth: np.ndarray, counts: np.ndarray) -> BlendLoss:
        targets = np.eye(self.width)[truth]
        class_weights = counts.sum(1, keepdims=True) / np.maximum(counts @ targets, 1) / self.width
        weights = (counts * class_weights[:, truth])[..., None]

        def log_loss(logits: np.ndarray) -> tuple[float, np.ndarray]:
            logs = log_softmax(logits)
            return -(weights * targets * logs).sum(), weights * (np.exp(logs) - targets)

        return log_loss

    def losses(self, truth: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return log_losses(truth, outputs)

    def gains(self, truth: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        weights = len(truth) / self.width / np.bincount(truth)[truth]
        return (np.log(self.width) - log_losses(truth, outputs)) * weights

    def calibrate(self, truth: np.ndarray, out_of_fold: np.ndarray, horizons: Sequence[float]) -> Calibration:
        return Calibration.fit(truth, out_of_fold)

    @property
    def output_names(self) -> Sequence[str]:
        return [f"p_{name}" for name in self.names]

    def output_columns(self, outputs: np.ndarray) -> Columns:
        return {"prediction": [self.names[row.argmax()] for row in outputs], **super().output_columns(outputs)}

    def columns(self, by_fold: np.ndarray) -> dict[str, Any]:
        columns = super().columns(by_fold)
        votes = by_fold.argmax(axis=1) == by_fold.mean(axis=0).argmax()
        return {"prediction": columns["prediction"], "agreement": float(votes.mean())} | columns

    def truth_columns(self, labels: Sequence[str]) -> Columns:
        return {"label": labels}

    def labels_in(self, columns: Columns) -> Sequence[str]:
        return columns["label"]

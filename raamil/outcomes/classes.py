"""A diagnosis: a patient's truth is the number of their class, and a model's output is each class's probability."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from scipy.special import log_softmax, softmax

from raamil.nn.settings import TrainingSettings
from raamil.outcomes.outcome import BlendLoss, Columns, Labelled, Outcome
from raamil.stats.calibration import log_losses
from raamil.stats.decisions import DecisionRules, Readings
from raamil.stats.logistic import Coefficients, fit_logistic, fit_tuned_logistic
from raamil.stats.objectives import ACCURACY, AUC, F1
from raamil.stats.operating_point import Target
from raamil.tables.predictions import PredictionTable

if TYPE_CHECKING:
    from raamil.nn.loss import Loss

_LEAST_PROBABILITY = 1e-6
_LEAST_SPREAD = 1e-6


@dataclass(frozen=True)
class Classes(Outcome):
    """Every class counts alike in the losses, however few patients it has."""

    names: Sequence[str]
    kind: Literal["classes"] = "classes"

    objectives = (F1, AUC)
    other_metrics = (ACCURACY,)

    @property
    def width(self) -> int:
        return len(self.names)

    def truth(self, patients: Sequence[Labelled]) -> np.ndarray:
        return np.array([self.names.index(patient.label) for patient in patients])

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
            logs = log_softmax(logits, axis=-1)
            return -(weights * targets * logs).sum(), weights * (np.exp(logs) - targets)

        return log_loss

    def losses(self, truth: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return log_losses(truth, outputs)

    def gains(self, truth: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        weights = len(truth) / self.width / np.bincount(truth)[truth]
        return (np.log(self.width) - log_losses(truth, outputs)) * weights

    def table(
        self, patients: Sequence[Labelled], outputs: np.ndarray, extras: Columns | None = None
    ) -> PredictionTable:
        ids = [patient.id for patient in patients]
        labels = [patient.label for patient in patients]
        return PredictionTable(self.names, ids, labels, outputs, extras or {})

    def to_csv(self, patients: Sequence[Labelled], outputs: np.ndarray, extras: Columns | None = None) -> bytes:
        return self.table(patients, outputs, extras).to_csv()

    def from_csv(self, content: bytes) -> tuple[np.ndarray, Columns]:
        table = PredictionTable.from_csv(content)
        return table.probabilities, table.extras

    def columns(self, by_fold: np.ndarray) -> dict[str, Any]:
        mean = by_fold.mean(axis=0)
        return {
            "prediction": self.names[mean.argmax()],
            "agreement": float((by_fold.argmax(axis=1) == mean.argmax()).mean()),
            **{f"p_{name}": value for name, value in zip(self.names, mean.tolist(), strict=True)},
        }

    def fit_decisions(self, truth: np.ndarray, readings: Readings, target: Target | None) -> DecisionRules:
        return DecisionRules.fit(self.names, truth, *readings, target)

    def load_decisions(self, folder: Path) -> DecisionRules | None:
        return DecisionRules.load(folder)

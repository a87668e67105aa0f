"""Probabilities that mean what they say, and the scores that tell whether they do.

    calibrated = softmax(log(p) / temperature + biases)

The temperature undoes the focal loss and the label smoothing, and the biases undo the class weights.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raamil.stats import scores
from raamil.stats.intervals import RESAMPLES, Estimate

_SMALLEST = 1e-12
# Finite and positive at both ends, so that patients keep their order even under a model with no skill.
_SHARPNESS = (0.01, 100.0)


@dataclass(frozen=True)
class Calibration:
    temperature: float
    biases: tuple[float, ...]
    """One for each class."""

    def apply(self, probabilities: np.ndarray) -> np.ndarray:
        """(..., classes) -> the same shape."""
        return np.exp(log_softmax(_log(probabilities) / self.temperature + self.biases))

    def columns(self, classes: Sequence[str], probabilities: np.ndarray) -> dict[str, list[float]]:
        calibrated = self.apply(probabilities).T.tolist()
        return {f"calibrated_{name}": column for name, column in zip(classes, calibrated, strict=True)}

    @classmethod
    def fit(cls, truth: np.ndarray, probabilities: np.ndarray) -> "Calibration":
        """Minimise the log loss of patients on whom the probabilities' model was not trained."""
        from scipy.optimize import minimize  # Here, since a served model never fits one.

        logits, classes = _log(probabilities), probabilities.shape[1]
        targets = _platt_targets(truth, classes)

        def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
            sharpness, biases = values[0], values[1:]
            calibrated = log_softmax(logits * sharpness + biases)
            error = np.exp(calibrated) - targets
            return -(targets * calibrated).sum(), np.append((error * logits).sum(), error.sum(axis=0))

        start = np.append(1.0, np.zeros(classes))
        bounds = [_SHARPNESS] + [(None, None)] * classes
        best = minimize(loss_and_gradient, start, jac=True, bounds=bounds, method="L-BFGS-B", tol=1e-12).x
        return cls(float(1 / best[0]), tuple(best[1:].tolist()))


def log_losses(truth: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Each patient's, in nats."""
    return -_log(probabilities[np.arange(len(truth)), truth])


def brier_scores(truth: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Each patient's squared error, as in scikit-learn: that of one class of two, or the sum over more classes."""
    errors = np.square(probabilities - np.eye(probabilities.shape[1])[truth])
    return errors[:, 1] if probabilities.shape[1] == 2 else errors.sum(axis=1)


def probability_scores(truth: np.ndarray, probabilities: np.ndarray) -> dict[str, Estimate]:
    """``log_loss`` and ``brier``, with bootstrap percentile intervals. Lower is better."""
    draws, estimates = scores.resamples(len(truth), RESAMPLES), {}
    for name, score in (("log_loss", log_losses), ("brier", brier_scores)):
        each = score(truth, probabilities)
        low, high = np.percentile(draws @ each / len(truth), [2.5, 97.5])
        estimates[name] = Estimate(float(each.mean()), float(low), float(high))
    return estimates


def _platt_targets(truth: np.ndarray, classes: int) -> np.ndarray:
    """Each of a class's n patients belongs to it by (n + 1) / (n + 2), as in Platt's scaling.

    With targets of 1, a few patients who are all classified rightly would make the model certain of everyone.
    """
    doubt = 1 / (np.bincount(truth, minlength=classes)[truth, None] + 2)
    return np.where(np.eye(classes, dtype=bool)[truth], 1 - doubt, doubt / (classes - 1))


def _log(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities, _SMALLEST))


def log_softmax(logits: np.ndarray) -> np.ndarray:
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)

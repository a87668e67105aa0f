"""The figures that a model is scored by. Each is scored on many resamples at once.

``outputs`` is (resamples, patients, width), and ``weights`` (resamples, patients): how often each patient counts.
"""

from abc import ABC, abstractmethod

import numpy as np

from raamil.stats import scores
from raamil.stats.intervals import Estimate, wilson


class Metric(ABC):
    key: str
    """In the names of MLflow's metrics."""
    name: str

    @abstractmethod
    def by_resample(
        self, truth: np.ndarray, folds: np.ndarray, outputs: np.ndarray, weights: np.ndarray
    ) -> np.ndarray: ...

    def by_model(self, truth: np.ndarray, models: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """(resamples, models), from (models, patients, width). The patients count as one fold."""
        folds = np.zeros(len(truth), int)
        repeated = (np.broadcast_to(each, (len(weights), *each.shape)) for each in models)
        return np.column_stack([self.by_resample(truth, folds, each, weights) for each in repeated])

    def of(self, truth: np.ndarray, outputs: np.ndarray) -> float:
        """Of one model's (patients, width). It is NaN where it is undefined."""
        return self.by_model(truth, outputs[None], np.ones((1, len(truth)))).item()

    def narrowest_interval(self, value: float, truth: np.ndarray) -> Estimate:
        """The least doubt that these patients leave about a value. A bootstrap interval is widened to contain it."""
        return Estimate(value, value, value)


class Objective(Metric):
    """A metric that a search can maximise: higher is better."""

    flag: str
    """As ``--objective`` takes it."""
    lowest: float = 0.0
    """No correction takes it below this."""
    undefined_with: str = "patients of only one class"

    @abstractmethod
    def pooled(self, truth: np.ndarray, folds: np.ndarray, outputs: np.ndarray, weights: np.ndarray) -> float:
        """One figure of all the resamples. Their mean would be biased where each scores only a handful of patients."""


class Accuracy(Metric):
    key = name = "accuracy"

    def by_resample(self, truth: np.ndarray, folds: np.ndarray, outputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        right = outputs.argmax(axis=-1) == truth
        return scores.ratio((weights * right).sum(axis=1), weights.sum(axis=1))


class WeightedF1(Objective):
    flag = "f1"
    key = "weighted_f1"
    name = "weighted F1"

    def by_resample(self, truth: np.ndarray, folds: np.ndarray, outputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return scores.f1_of_counts(truth, outputs.argmax(axis=-1), lambda chosen: (weights * chosen).sum(axis=1))

    def by_model(self, truth: np.ndarray, models: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """By matrix products, since every epoch of every trial is scored on every resample."""
        return scores.weighted_f1(truth, models.argmax(axis=-1).T, weights)

    def pooled(self, truth: np.ndarray, folds: np.ndarray, outputs: np.ndarray, weights: np.ndarray) -> float:
        """Each patient counts once, shared among the classes that the resamples gave them."""
        predicted = outputs.argmax(axis=-1)
        classes = np.arange(outputs.shape[-1])
        called = np.array([((predicted == label) * weights).sum(axis=0) for label in classes])
        shares = called / np.maximum(weights.sum(axis=0), 1)
        return float(scores.weighted_f1(np.tile(truth, len(classes)), np.repeat(classes, len(truth)), shares.ravel()))

    def narrowest_interval(self, value: float, truth: np.ndarray) -> Estimate:
        return wilson(value, len(truth))


class RocAuc(Objective):
    """Each class against the rest, weighted by its size. Only patients of one fold are compared."""

    flag = "auc"
    key = "roc_auc"
    name = "AUC"

    def by_resample(self, truth: np.ndarray, folds: np.ndarray, outputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return _by_size(truth, *_pairs(truth, folds, outputs, weights))

    def pooled(self, truth: np.ndarray, folds: np.ndarray, outputs: np.ndarray, weights: np.ndarray) -> float:
        return float(_by_size(truth, *_pairs(truth, folds, outputs, weights).sum(axis=1)))

    def narrowest_interval(self, value: float, truth: np.ndarray) -> Estimate:
        outside_largest_class = len(truth) - int(np.bincount(truth).max())
        return wilson(value, max(outside_largest_class, 1))


ACCURACY = Accuracy()
F1 = WeightedF1()
AUC = RocAuc()


def _pairs(truth: np.ndarray, folds: np.ndarray, outputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(2, resamples, classes): the pairs of a patient of the class and another that are in order, and all of them."""
    counts = np.zeros((2, len(weights), outputs.shape[-1]))
    for fold, label in np.ndindex(folds.max() + 1, outputs.shape[-1]):
        patients = folds == fold
        positive = truth[patients] == label
        counts[:, :, label] += scores.ordered_pairs(positive, outputs[:, patients, label], weights[:, patients])
    return counts


def _by_size(truth: np.ndarray, in_order: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    sizes = np.bincount(truth, minlength=pairs.shape[-1]) * (pairs > 0)
    return scores.ratio((sizes * scores.ratio(in_order, pairs, 0)).sum(axis=-1), sizes.sum(axis=-1))

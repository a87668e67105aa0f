"""What a search can maximise. Each is scored on many resamples at once.

``probabilities`` is (resamples, patients, classes), and ``weights`` (resamples, patients): how often each counts.
"""

from abc import ABC, abstractmethod

import numpy as np

from raamil.stats import scores


class Objective(ABC):
    flag: str
    """As ``--objective`` takes it."""
    key: str
    """In the names of metrics."""
    name: str

    @abstractmethod
    def by_resample(
        self, truth: np.ndarray, folds: np.ndarray, probabilities: np.ndarray, weights: np.ndarray
    ) -> np.ndarray: ...

    @abstractmethod
    def pooled(self, truth: np.ndarray, folds: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> float:
        """One figure of all the resamples. Their mean would be biased where each scores only a handful of patients."""

    @abstractmethod
    def sample_size(self, truth: np.ndarray) -> int:
        """A proportion of so many patients is about as sure."""

    def of(self, truth: np.ndarray, probabilities: np.ndarray) -> float:
        """Of one model's (patients, classes). It is NaN where it is undefined."""
        return float(self.by_resample(truth, np.zeros_like(truth), probabilities[None], np.ones((1, len(truth))))[0])


class WeightedF1(Objective):
    flag, key, name = "f1", "weighted_f1", "weighted F1"

    def by_resample(
        self, truth: np.ndarray, folds: np.ndarray, probabilities: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        predicted, total = probabilities.argmax(axis=-1), np.zeros(len(weights))
        for label in np.unique(truth):
            real, called = weights * (truth == label), weights * (predicted == label)
            support = real.sum(axis=1)
            total += support * scores.ratio(
                2 * (real * (predicted == label)).sum(axis=1), support + called.sum(axis=1), 0
            )
        return scores.ratio(total, weights.sum(axis=1))

    def pooled(self, truth: np.ndarray, folds: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> float:
        """Each patient counts once, shared among the classes that the resamples gave them."""
        predicted, classes = probabilities.argmax(axis=-1), np.arange(probabilities.shape[-1])
        called = np.array([((predicted == label) * weights).sum(axis=0) for label in classes])
        shares = called / np.maximum(weights.sum(axis=0), 1)
        return float(scores.weighted_f1(np.tile(truth, len(classes)), np.repeat(classes, len(truth)), shares.ravel()))

    def sample_size(self, truth: np.ndarray) -> int:
        return len(truth)


class RocAuc(Objective):
    """Each class against the rest, weighted by its size. Only patients of one fold are compared."""

    flag, key, name = "auc", "roc_auc", "AUC"

    def by_resample(
        self, truth: np.ndarray, folds: np.ndarray, probabilities: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        return _by_size(truth, *_pairs(truth, folds, probabilities, weights))

    def pooled(self, truth: np.ndarray, folds: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> float:
        return float(_by_size(truth, *_pairs(truth, folds, probabilities, weights).sum(axis=1)))

    def sample_size(self, truth: np.ndarray) -> int:
        return max(len(truth) - int(np.bincount(truth).max()), 1)


F1, AUC = WeightedF1(), RocAuc()
OBJECTIVES: dict[str, Objective] = {each.flag: each for each in (F1, AUC)}


def _pairs(truth: np.ndarray, folds: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(2, resamples, classes): the pairs of a patient of the class and another that are in order, and all of them."""
    counts = np.zeros((2, len(weights), probabilities.shape[-1]))
    for fold, label in np.ndindex(folds.max() + 1, probabilities.shape[-1]):
        own, others = (np.flatnonzero((folds == fold) & side) for side in (truth == label, truth != label))
        counts[1, :, label] += weights[:, own].sum(axis=1) * weights[:, others].sum(axis=1)
        for patients in (np.append(own, others), np.append(others, own)):  # A tie is in order once of the two times.
            order = patients[probabilities[:, patients, label].argsort(axis=1, kind="stable")]
            ordered, is_own = np.take_along_axis(weights, order, axis=1), truth[order] == label
            counts[0, :, label] += (ordered * is_own * (ordered * ~is_own).cumsum(axis=1)).sum(axis=1) / 2
    return counts


def _by_size(truth: np.ndarray, in_order: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    sizes = np.bincount(truth, minlength=pairs.shape[-1]) * (pairs > 0)
    return scores.ratio((sizes * scores.ratio(in_order, pairs, 0)).sum(axis=-1), sizes.sum(axis=-1))

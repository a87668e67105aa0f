"""Scores that take many weightings of the patients at once, which makes resampling cheap.

``weights`` is (..., patients): how often each patient was drawn. Each function equals scikit-learn's
with that ``sample_weight``, and gives NaN where the score is undefined.
"""

from collections.abc import Callable

import numpy as np

Array = np.ndarray


def ratio(above: Array, below: Array, otherwise: float = np.nan) -> Array:
    """``above / below``, and ``otherwise`` where ``below`` is zero."""
    return np.where(below > 0, above / np.where(below > 0, below, 1), otherwise)


def accuracy(truth: Array, predicted: Array, weights: Array | None = None) -> Array:
    weights = np.ones(len(truth)) if weights is None else weights
    return ratio(weights @ (truth == predicted), weights.sum(-1))


def weighted_f1(truth: Array, predicted: Array, weights: Array | None = None) -> Array:
    """``predicted`` may be (patients, candidates), which adds a last axis to the result."""
    weights = np.ones(len(truth)) if weights is None else weights
    truth = truth if predicted.ndim == 1 else truth[:, None]
    return f1_of_counts(truth, predicted, lambda chosen: weights @ chosen)


def f1_of_counts(truth: Array, predicted: Array, count: Callable[[Array], Array]) -> Array:
    """The weighted F1, where ``count`` gives the total weight of the patients in a mask."""
    total = np.zeros(())
    for label in np.unique(truth):
        real = truth == label
        called = predicted == label
        support = count(real)
        total = total + support * ratio(2 * count(real & called), support + count(called), 0)
    return ratio(total, count(np.ones(truth.shape)))


def roc_auc(positive: Array, score: Array, weights: Array) -> Array:
    """The chance that a positive patient outscores a negative one, ties counting half."""
    return ratio(*ordered_pairs(positive, score, weights))


def ordered_pairs(positive: Array, score: Array, weights: Array) -> tuple[Array, Array]:
    """The pairs of a positive and a negative patient that are in order, and all such pairs.

    ``score`` is (patients,), or has a row for each row of ``weights``.
    """
    in_order = np.zeros(weights.shape[:-1])
    for patients in (np.argsort(positive), np.argsort(~positive)):  # A tie is in order once of the two times.
        order = patients[score[..., patients].argsort(kind="stable")]
        ranked = np.take_along_axis(weights, np.broadcast_to(order, weights.shape), axis=-1)
        negatives_below = (ranked * ~positive[order]).cumsum(axis=-1)
        in_order += (ranked * positive[order] * negatives_below).sum(axis=-1) / 2
    return in_order, (weights @ positive) * (weights @ ~positive)


def pr_auc(positive: Array, score: Array, weights: Array) -> Array:
    """Average precision. It needs both positive and negative patients to say anything."""
    hits = _Ranked(positive, score, weights)
    misses = _Ranked(~positive, score, weights)
    found = hits.total - hits.below(hits.scores)
    false_alarms = misses.total - misses.below(hits.scores)
    precision = ratio(found, found + false_alarms, 0)
    return ratio((hits.weights * precision).sum(0), hits.total * (misses.total > 0)).T


class _Ranked:
    """Some of the patients, by rising score. They are on the first axis, so that a step moves whole rows."""

    def __init__(self, chosen: Array, score: Array, weights: Array) -> None:
        order = np.flatnonzero(chosen)[np.argsort(score[chosen])]
        self.scores = score[order]
        self.weights = weights.T[order]
        self._running = np.zeros((len(order) + 1, *self.weights.shape[1:]))
        for rank, row in enumerate(self.weights):  # Several times as quick as cumsum down the first axis.
            self._running[rank + 1] = self._running[rank] + row
        self.total = self._running[-1]

    def below(self, thresholds: Array) -> Array:
        """The weight of those who score less than each threshold."""
        return self._running[np.searchsorted(self.scores, thresholds)]


def resamples(patients: int, count: int, seed: int = 0) -> Array:
    """Bootstrap draws, as (count, patients) weights."""
    chances = np.full(patients, 1 / patients)
    return np.random.default_rng(seed).multinomial(patients, chances, size=count).astype(float)

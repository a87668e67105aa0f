"""Scores that take many weightings of the patients at once, which makes resampling cheap.

``weights`` is (..., patients): how often each patient was drawn. Each function equals scikit-learn's
with that ``sample_weight``, and gives NaN where the score is undefined.
"""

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
    total = np.zeros(())
    for label in np.unique(truth):
        real, called = truth == label, predicted == label
        support = weights @ real
        total = total + support * ratio(2 * (weights @ (real & called)), support + weights @ called, 0)
    return ratio(total, weights @ np.ones(truth.shape))


def roc_auc(positive: Array, score: Array, weights: Array) -> Array:
    """The chance that a positive patient outscores a negative one, ties counting half."""
    hits = _Ranked(positive, score, weights)
    misses = _Ranked(~positive, score, weights)
    outscored = misses.below(hits.scores) + misses.below(hits.scores, ties=True)
    return ratio((hits.weights * outscored).sum(0) / 2, hits.total * misses.total).T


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

    def below(self, thresholds: Array, *, ties: bool = False) -> Array:
        """The weight of those who score less than each threshold."""
        return self._running[np.searchsorted(self.scores, thresholds, "right" if ties else "left")]


def resamples(patients: int, count: int, seed: int = 0) -> Array:
    """Bootstrap draws, as (count, patients) weights."""
    chances = np.full(patients, 1 / patients)
    return np.random.default_rng(seed).multinomial(patients, chances, size=count).astype(float)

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
    hits, misses = _by_threshold(positive, score, weights)
    wins = (misses * (hits.cumsum(-1) - hits / 2)).sum(-1)
    return ratio(wins, hits.sum(-1) * misses.sum(-1))


def pr_auc(positive: Array, score: Array, weights: Array) -> Array:
    """Average precision. It needs both positive and negative patients to say anything."""
    hits, misses = _by_threshold(positive, score, weights)
    precision = ratio(hits.cumsum(-1), (hits + misses).cumsum(-1), 0)
    return ratio((hits * precision).sum(-1), hits.sum(-1) * (misses.sum(-1) > 0))


def _by_threshold(positive: Array, score: Array, weights: Array) -> tuple[Array, Array]:
    """The weight of the positive and of the negative patients at each distinct score, highest first."""
    order = np.argsort(-score)
    starts = np.flatnonzero(np.diff(score[order], prepend=np.inf))
    ranked = weights[..., order]
    hits = np.add.reduceat(ranked * positive[order], starts, axis=-1)
    return hits, np.add.reduceat(ranked, starts, axis=-1) - hits


def resamples(patients: int, count: int, seed: int = 0) -> Array:
    """Bootstrap draws, as (count, patients) weights."""
    chances = np.full(patients, 1 / patients)
    return np.random.default_rng(seed).multinomial(patients, chances, size=count).astype(float)

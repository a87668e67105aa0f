"""Learning how much say each member has, from their out-of-fold predictions.

    logits = sum over members of weight * log-odds / spread

The weights are 0 or more, and minimise the class-balanced log loss plus a pull towards each other: with a hundred
patients, free weights follow the noise.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import log_softmax, softmax

PULL, RIDGE = 2.0, 0.1
"""The penalties on the weights' squared distances from their mean, and on the square of their sum."""
_LEAST_PROBABILITY = 1e-6
_LEAST_WEIGHT = 1e-4
"""Above 0, so that members with no skill still put the patients in some order."""
_FITS_AT_ONCE = 100


def log_odds(probabilities: np.ndarray) -> np.ndarray:
    """(..., classes), about their mean."""
    logs = np.log(np.maximum(probabilities, _LEAST_PROBABILITY), dtype=float)
    return logs - logs.mean(axis=-1, keepdims=True)


def spread(probabilities: np.ndarray) -> float:
    """The root mean square of the log-odds between two classes."""
    return max(float(np.sqrt(2 * log_odds(probabilities).var(axis=-1, ddof=1).mean())), 1e-6)


def fit_weights(members: Sequence[np.ndarray], truth: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """(fits, members). Each fit counts the patients as its row of ``counts`` says.

    A member is its probabilities: (patients, classes), or (fits, patients, classes).
    """
    return np.vstack([_fit(odds, truth, counts[fits]) for fits, odds in _scaled(members, len(counts))])


def blended(members: Sequence[np.ndarray], weights: np.ndarray) -> np.ndarray:
    """(fits, patients, classes): the probabilities under each fit's weights."""
    return np.vstack([softmax(_logits(odds, weights[fits]), axis=-1) for fits, odds in _scaled(members, len(weights))])


def cross_fitted(
    members: Sequence[np.ndarray], truth: np.ndarray, folds: np.ndarray, teachers: Sequence[np.ndarray] = ()
) -> np.ndarray:
    """(patients, classes): the blend for each fold's patients, by weights that the other folds gave.

    ``teachers`` stand in for the members while the weights are fitted.
    """
    counts = folds != np.arange(folds.max() + 1)[:, None]
    return blended(members, fit_weights(teachers or members, truth, counts * 1.0))[folds, np.arange(len(folds))]


def _scaled(members: Sequence[np.ndarray], fits: int) -> Iterator[tuple[slice, np.ndarray]]:
    """Some of the fits at a time, with their (fits, patients, classes, members)."""
    odds = [np.broadcast_to(log_odds(each) / spread(each), (fits, *each.shape[-2:])) for each in members]
    for start in range(0, fits, _FITS_AT_ONCE):
        part = slice(start, start + _FITS_AT_ONCE)
        yield part, np.stack([each[part] for each in odds], axis=-1)


def _logits(odds: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return (odds.reshape(len(odds), -1, odds.shape[-1]) @ weights[..., None]).reshape(odds.shape[:-1])


def _fit(odds: np.ndarray, truth: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The fits are independent, so one minimisation of their sum serves them all."""
    from scipy.optimize import minimize

    fits, _, classes, members = odds.shape
    targets = np.eye(classes)[truth]
    balanced = (counts * (counts.sum(1, keepdims=True) / np.maximum(counts @ targets, 1) / classes)[:, truth])[
        ..., None
    ]

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(fits, members)
        logs = log_softmax(_logits(odds, weights), axis=-1)
        apart, total = weights - weights.mean(axis=1, keepdims=True), weights.sum(axis=1, keepdims=True)
        loss = -(balanced * targets * logs).sum() + PULL * np.square(apart).sum() + RIDGE * np.square(total).sum()
        errors = (balanced * (np.exp(logs) - targets)).reshape(fits, 1, -1)
        gradient = (errors @ odds.reshape(fits, -1, members))[:, 0] + 2 * PULL * apart + 2 * RIDGE * total
        return loss, gradient.ravel()

    start, bounds = np.full(fits * members, 1 / members), [(_LEAST_WEIGHT, None)] * (fits * members)
    return minimize(loss_and_gradient, start, jac=True, bounds=bounds, method="L-BFGS-B").x.reshape(fits, members)

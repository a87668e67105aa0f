"""Learning how much say each member has, from their out-of-fold predictions.

    logits = sum over members of weight * their logits / spread

The weights are 0 or more, and minimise the outcome's loss plus a pull towards each other: with a hundred patients,
free weights follow the noise. A member is its outputs: (patients, width), or (fits, patients, width).
"""

from collections.abc import Iterator, Sequence

import numpy as np

from raamil.outcomes.outcome import BlendLoss, Outcome

PULL = 2.0
"""The penalty on the weights' squared distances from their mean."""
RIDGE = 0.1
"""The penalty on the square of their sum."""
_LEAST_WEIGHT = 1e-4
"""Above 0, so that members with no skill still put the patients in some order."""
_FITS_AT_ONCE = 100

Members = Sequence[np.ndarray]


def fit_weights(outcome: Outcome, members: Members, truth: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """(fits, members). Each fit counts the patients as its row of ``counts`` says."""
    batches = _scaled(outcome, members, len(counts))
    return np.vstack([_fit(logits, outcome.blend_loss(truth, counts[fits])) for fits, logits in batches])


def blended(outcome: Outcome, members: Members, weights: np.ndarray) -> np.ndarray:
    """(fits, patients, width): the outputs under each fit's weights."""
    batches = _scaled(outcome, members, len(weights))
    return np.vstack([outcome.outputs(_weighted(logits, weights[fits])) for fits, logits in batches])


def cross_fitted(
    outcome: Outcome, members: Members, truth: np.ndarray, folds: np.ndarray, teachers: Members = ()
) -> np.ndarray:
    """(patients, width): the blend for each fold's patients, by weights that the other folds gave.

    ``teachers`` stand in for the members while the weights are fitted.
    """
    counts = folds != np.arange(folds.max() + 1)[:, None]
    weights = fit_weights(outcome, teachers or members, truth, counts * 1.0)
    return blended(outcome, members, weights)[folds, np.arange(len(folds))]


def _scaled(outcome: Outcome, members: Members, fits: int) -> Iterator[tuple[slice, np.ndarray]]:
    """Some of the fits at a time, with their (fits, patients, width, members) logits."""
    scaled = [outcome.logits(each) / outcome.spread(each) for each in members]
    by_fit = [np.broadcast_to(each, (fits, *each.shape[-2:])) for each in scaled]
    for start in range(0, fits, _FITS_AT_ONCE):
        part = slice(start, start + _FITS_AT_ONCE)
        yield part, np.stack([each[part] for each in by_fit], axis=-1)


def _weighted(logits: np.ndarray, weights: np.ndarray) -> np.ndarray:
    rows = logits.reshape(len(logits), -1, logits.shape[-1])
    return (rows @ weights[..., None]).reshape(logits.shape[:-1])


def _fit(logits: np.ndarray, blend_loss: BlendLoss) -> np.ndarray:
    """The fits are independent, so one minimisation of their sum serves them all."""
    from scipy.optimize import minimize

    fits, _, _, members = logits.shape

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(fits, members)
        loss, errors = blend_loss(_weighted(logits, weights))
        gradient = (errors.reshape(fits, 1, -1) @ logits.reshape(fits, -1, members))[:, 0]
        apart = weights - weights.mean(axis=1, keepdims=True)
        total = weights.sum(axis=1, keepdims=True)
        penalised = loss + PULL * np.square(apart).sum() + RIDGE * np.square(total).sum()
        return penalised, (gradient + 2 * PULL * apart + 2 * RIDGE * total).ravel()

    start = np.full(fits * members, 1 / members)
    bounds = [(_LEAST_WEIGHT, None)] * len(start)
    return minimize(loss_and_gradient, start, jac=True, bounds=bounds, method="L-BFGS-B").x.reshape(fits, members)

"""Whether a patient looks like those that a model was trained on: the Mahalanobis distance of their mean token.

A whole covariance would give patients away. With fewer patients than dimensions it spans exactly their vectors,
and an odd patient is one of its axes. So only principal axes that many patients share are kept, and all other
directions have one variance between them.
"""

from dataclasses import dataclass

import numpy as np

PERCENTILE = 99
MOST_LEVERAGE = 0.5
"""The largest share that one patient may have of the variance, along any direction among the kept axes."""
_PATIENTS_AN_AXIS = 3
_SHRINKAGE = 0.1
_MOST_PASSES = 4


@dataclass(frozen=True, eq=False)
class Spread:
    """A Gaussian with a shrunk covariance of low rank."""

    centre: np.ndarray
    """(D,)."""
    axes: np.ndarray
    """(K, D), orthonormal."""
    variances: np.ndarray
    """(K + 1,): along each axis, and last in every other direction."""

    def distance(self, vectors: np.ndarray) -> np.ndarray:
        """(..., D) -> (...)."""
        return np.linalg.norm(self.whitened(vectors), axis=-1)

    def whitened(self, vectors: np.ndarray) -> np.ndarray:
        offsets, deviations = vectors - self.centre, np.sqrt(self.variances)
        along = offsets @ self.axes.T
        return along / deviations[:-1] @ self.axes + (offsets - along @ self.axes) / deviations[-1]

    @classmethod
    def fit(cls, vectors: np.ndarray) -> "Spread":
        patients, width = vectors.shape
        centre = vectors.mean(axis=0)
        loadings, lengths, axes = np.linalg.svd(vectors - centre, full_matrices=False)
        kept = _shared_axes(loadings[:, : min(patients // _PATIENTS_AN_AXIS, width - 1)])
        along = lengths**2 / patients
        elsewhere = np.delete(along, kept).sum() / (width - len(kept))
        even = max(along.sum() / width, 1e-12)  # Identical patients have no variance at all.
        variances = (1 - _SHRINKAGE) * np.append(along[kept], elsewhere) + _SHRINKAGE * even
        return cls(centre, axes[kept], variances)


@dataclass(frozen=True, eq=False)
class Familiarity:
    spread: Spread
    limit: float
    """A patient further off than this is unfamiliar."""

    def knows(self, vector: np.ndarray) -> bool:
        return bool(self.spread.distance(vector) <= self.limit)

    @classmethod
    def fit(cls, vectors: np.ndarray, folds: np.ndarray) -> "Familiarity":
        """The limit comes from each fold's distances to the others, since a fit always suits its own patients."""
        for _ in range(_MOST_PASSES):
            distances = np.empty(len(vectors))
            for fold in np.unique(folds):
                distances[folds == fold] = Spread.fit(vectors[folds != fold]).distance(vectors[folds == fold])
            # A patient far beyond the others, as a failed scan is, would make everything up to there familiar.
            usual = distances <= _fence(distances)
            if usual.all() or len(np.unique(folds[usual])) < 2:
                break
            vectors, folds, distances = vectors[usual], folds[usual], distances[usual]
        return cls(Spread.fit(vectors), float(np.percentile(distances, PERCENTILE)))


def _fence(distances: np.ndarray) -> float:
    """Tukey's fence for values that are far out, on a log scale."""
    lower, upper = np.percentile(distances, [25, 75])
    return float(upper * max((upper / max(lower, 1e-12)) ** 3, 1.5))


def _shared_axes(loadings: np.ndarray) -> list[int]:
    """(patients, axes) -> the leading axes, less each that would give a patient too much leverage."""
    kept, leverage = [], np.zeros(len(loadings))
    for axis, shares in enumerate(loadings.T**2):
        if (leverage + shares).max() <= MOST_LEVERAGE:
            kept.append(axis)
            leverage += shares
    return kept

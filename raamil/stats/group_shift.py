"""Whether a group of patients differs from the development ones, although each of them may look familiar.

Each patient's mean token is whitened, cleared of the directions in which the classes differ, and scaled to length 1.
In a group like the development patients those directions are unrelated, so the mean product of their pairs is near 0.
Its distribution is taken to be a chi-squared one, with the moments that the development patients give out of fold.
"""

from dataclasses import dataclass

import numpy as np

from raamil.stats.familiarity import Spread

SIGNIFICANCE = 0.01
FEWEST_PATIENTS = 5
_MOST_A_FOLD = 400


@dataclass(frozen=True, eq=False)
class GroupShift:
    """It holds the classes' means, and no patient's own vector."""

    class_means: np.ndarray
    """(classes, D)."""
    class_sizes: np.ndarray
    moments: np.ndarray
    """The traces of the square and the cube of the directions' covariance."""

    @classmethod
    def fit(cls, vectors: np.ndarray, truth: np.ndarray, folds: np.ndarray) -> "GroupShift":
        def class_means(among: np.ndarray) -> np.ndarray:
            return np.array([vectors[among & (truth == label)].mean(axis=0) for label in np.unique(truth[among])])

        sums, counts = np.zeros(2), np.zeros(2)
        for fold in np.unique(folds):
            batch = vectors[folds == fold][:_MOST_A_FOLD]
            directions = _directions(batch, Spread.fit(vectors[folds != fold]), class_means(folds != fold))
            products, n = directions @ directions.T, len(batch)
            np.fill_diagonal(products, 0)
            sums += np.square(products).sum(), (products @ products * products).sum()
            counts += n * (n - 1), n * (n - 1) * (n - 2)
        return cls(class_means(np.ones(len(truth), bool)), np.bincount(truth), sums / np.maximum(counts, 1))

    def p_value(self, vectors: np.ndarray, spread: Spread, class_shares: np.ndarray) -> float | None:
        """``None`` for too few patients to tell. With no ``class_shares``, they are taken to be as in development."""
        from scipy.special import chdtrc  # Here, since deciding on one patient takes numpy alone.

        n, (square, cube) = len(vectors), self.moments
        if n < FEWEST_PATIENTS or square < 1e-12:
            return None
        if not len(class_shares):
            class_shares = self.class_sizes / self.class_sizes.sum()
        directions = _directions(vectors, spread, self.class_means)
        alike = (np.square(directions.sum(axis=0)).sum() - np.square(directions).sum()) / (n * (n - 1))
        by_luck = (np.square(class_shares) / self.class_sizes).sum()  # The classes' means are estimates too.
        deviations = (alike - by_luck) / (np.sqrt(2 * square) * (1 / (n - 1) + by_luck))
        freedom = max(square**3 / max(cube, square**2) ** 2, 1)
        return float(chdtrc(freedom, max(freedom + deviations * np.sqrt(2 * freedom), 0)))


def _directions(vectors: np.ndarray, spread: Spread, class_means: np.ndarray) -> np.ndarray:
    first, between = spread.whitened(class_means[0]), spread.whitened(class_means[1:]) - spread.whitened(class_means[0])
    offsets = spread.whitened(vectors) - first
    offsets -= offsets @ np.linalg.pinv(between) @ between
    return offsets / np.linalg.norm(offsets, axis=1, keepdims=True).clip(1e-9)

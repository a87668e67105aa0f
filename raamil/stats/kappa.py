"""Cohen's kappa with quadratic weights: agreement on a graded diagnosis, where a near miss counts for less."""

import numpy as np

from raamil.stats import scores
from raamil.stats.intervals import RESAMPLES, Estimate, difference


def quadratic_kappa(truth: np.ndarray, predicted: np.ndarray) -> Estimate:
    """Both hold grades as numbers. It is undefined where one and the same grade is all there is."""
    weights = np.vstack([np.ones(len(truth)), scores.resamples(len(truth), RESAMPLES)]) / len(truth)
    observed = weights @ (truth - predicted) ** 2
    by_chance = weights @ (truth**2 + predicted**2) - 2 * (weights @ truth) * (weights @ predicted)
    kappas = 1 - scores.ratio(observed, by_chance.round(9))
    return difference(kappas[0], kappas[1:], len(truth))

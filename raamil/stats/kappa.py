"""Cohen's kappa with quadratic weights: agreement on a graded diagnosis, where a near miss counts for less."""

import numpy as np

from raamil.stats import scores
from raamil.stats.intervals import RESAMPLES, Estimate, widened, wilson


def quadratic_kappa(truth: np.ndarray, predicted: np.ndarray) -> Estimate:
    """Both hold grades as numbers. It is undefined where one and the same grade is all there is."""
    weights = np.vstack([np.ones(len(truth)), scores.resamples(len(truth), RESAMPLES)]) / len(truth)
    observed = weights @ (truth - predicted) ** 2
    by_chance = weights @ (truth**2 + predicted**2) - 2 * (weights @ truth) * (weights @ predicted)
    kappas = 1 - scores.ratio(observed, by_chance.round(9))
    if np.isnan(kappas[0]):
        return Estimate()
    # Raters who agree on all of n patients may still disagree on this share of others.
    value, unseen = float(kappas[0]), wilson(0.0, len(truth)).high
    return widened(Estimate(value, max(value - unseen, -1), min(value + unseen, 1)), kappas[1:])

"""Choosing a scale from a regression's out-of-fold predictions at each, and what that choice flatters by.

``probabilities`` is (scales, patients, classes), from the coarsest scale to the finest.
"""

import numpy as np

from raamil.stats import scores
from raamil.stats.calibration import log_losses
from raamil.stats.optimism import RESAMPLES, choice_optimism

NEAR_TIE = 1.05
"""A coarser scale costs a quarter as much, and wins while its log loss is within this factor of the best."""


def choose_scale(truth: np.ndarray, probabilities: np.ndarray) -> tuple[int, float]:
    """The scale, and the optimism of its weighted F1."""
    losses = np.array([log_losses(truth, each) for each in probabilities])
    draws = scores.resamples(len(truth), RESAMPLES)
    chosen = int(_coarsest_good(losses.sum(axis=1)))
    left_out = np.array([scores.weighted_f1(truth, each.argmax(axis=1), (draws == 0) * 1.0) for each in probabilities])
    return chosen, choice_optimism(left_out, _coarsest_good(losses @ draws.T), chosen)


def _coarsest_good(losses: np.ndarray) -> np.ndarray:
    return (losses <= NEAR_TIE * losses.min(axis=0)).argmax(axis=0)

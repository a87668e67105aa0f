"""Choosing a scale from quick members' out-of-fold predictions at each, and what that choice flatters by.

``probabilities`` is (scales, patients, classes), from the coarsest scale to the finest.
"""

import numpy as np

from raamil.stats import scores
from raamil.stats.calibration import log_losses
from raamil.stats.objectives import F1, Objective
from raamil.stats.optimism import RESAMPLES, choice_optimism

NEAR_TIE = 1.05
"""A coarser scale costs a quarter as much, and wins while its log loss is within this factor of the best."""
STANDARD_ERRORS = 1.645
"""How far below that of guessing a log loss must be, to be better than chance."""


def choose_scale(truth: np.ndarray, probabilities: np.ndarray, objective: Objective = F1) -> tuple[int, float]:
    """The scale, and the optimism of its objective."""
    draws = scores.resamples(len(truth), RESAMPLES)
    chosen = int(_choices(truth, probabilities, np.ones((1, len(truth))))[0])
    alike = np.broadcast_to(probabilities[:, None], (len(probabilities), len(draws), *probabilities.shape[1:]))
    left_out = np.array(
        [objective.by_resample(truth, np.zeros_like(truth), each, (draws == 0) * 1.0) for each in alike]
    )
    return chosen, choice_optimism(left_out, _choices(truth, probabilities, draws), chosen)


def better_than_chance(truth: np.ndarray, probabilities: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """(scales, draws). Every class counts alike, as it does in the members' training."""
    classes, patients = probabilities.shape[-1], len(truth)
    gains = np.array([np.log(classes) - log_losses(truth, each) for each in probabilities])
    gains *= patients / classes / np.bincount(truth)[truth]
    mean = gains @ draws.T / patients
    variance = np.square(gains) @ draws.T / patients - np.square(mean)
    return mean > STANDARD_ERRORS * np.sqrt(variance.clip(min=0) / patients)


def _choices(truth: np.ndarray, probabilities: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Where no scale is better than chance, it is the finest: only that has lost nothing of a cell."""
    losses = np.array([log_losses(truth, each) for each in probabilities]) @ draws.T
    skilled = better_than_chance(truth, probabilities, draws)
    good = skilled & (losses <= NEAR_TIE * np.where(skilled, losses, np.inf).min(axis=0))
    return np.where(good.any(axis=0), good.argmax(axis=0), len(probabilities) - 1)

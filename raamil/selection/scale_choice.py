"""Choosing a scale from quick members' out-of-fold predictions at each, and what that choice flatters by.

``outputs`` is (scales, patients, width), from the coarsest scale to the finest.
"""

import numpy as np

from raamil.outcomes.outcome import Outcome
from raamil.selection.optimism import RESAMPLES, choice_optimism
from raamil.stats import scores
from raamil.stats.objectives import Objective

NEAR_TIE = 1.05
"""A coarser scale costs a quarter as much, and wins while its loss is within this factor of the best."""
STANDARD_ERRORS = 1.645
"""How far below that of guessing a loss must be, to be better than chance."""


def choose_scale(outcome: Outcome, objective: Objective, truth: np.ndarray, outputs: np.ndarray) -> tuple[int, float]:
    """The scale, and the optimism of its objective."""
    draws = scores.resamples(len(truth), RESAMPLES)
    chosen = int(_choices(outcome, truth, outputs, np.ones((1, len(truth))))[0])
    left_out = objective.by_model(truth, outputs, (draws == 0) * 1.0).T
    return chosen, choice_optimism(left_out, _choices(outcome, truth, outputs, draws), chosen)


def has_stopped_paying(outcome: Outcome, truth: np.ndarray, outputs: np.ndarray) -> bool:
    """Whether a coarser scale than the last would be chosen, so that no finer one need be tried."""
    return bool(_choices(outcome, truth, outputs, np.ones((1, len(truth))))[0] < len(outputs) - 1)


def better_than_chance(outcome: Outcome, truth: np.ndarray, outputs: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """(scales, draws)."""
    patients = len(truth)
    gains = np.array([outcome.gains(truth, each) for each in outputs])
    mean = gains @ draws.T / patients
    variance = np.square(gains) @ draws.T / patients - np.square(mean)
    return mean > STANDARD_ERRORS * np.sqrt(variance.clip(min=0) / patients)


def _choices(outcome: Outcome, truth: np.ndarray, outputs: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Where no scale is better than chance, it is the finest: only that has lost nothing of a cell."""
    losses = np.array([outcome.losses(truth, each) for each in outputs]) @ draws.T
    skilled = better_than_chance(outcome, truth, outputs, draws)
    good = skilled & (losses <= NEAR_TIE * np.where(skilled, losses, np.inf).min(axis=0))
    return np.where(good.any(axis=0), good.argmax(axis=0), len(outputs) - 1)

"""The cross-validated weighted F1, corrected for having chosen the best epoch and the best trial.

This is bootstrap bias-corrected cross-validation (Tsamardinos, Greasidou and Borboudakis, 2018):
make both choices on a resample of the patients, and score them on the patients left out.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raamil.stats import scores
from raamil.stats.intervals import Estimate, widened, wilson

RESAMPLES = 1000


@dataclass(frozen=True)
class Validation:
    """What one fold's model said of its validation patients, at every epoch that ran."""

    truth: np.ndarray
    probabilities: np.ndarray
    """(epochs, patients, classes)."""
    losses: np.ndarray
    """(epochs, patients)."""


def corrected_weighted_f1(trials: Sequence[Sequence[Validation]]) -> Estimate:
    """``trials`` holds each complete trial's folds. They all have the same patients, in one order."""
    truth = np.concatenate([fold.truth for fold in trials[0]])
    draws = scores.resamples(len(truth), RESAMPLES)
    by_fold = np.split(draws, np.cumsum([len(fold.truth) for fold in trials[0]])[:-1], axis=1)

    best, chosen = np.full(RESAMPLES, -np.inf), np.zeros(draws.shape, int)
    for folds in trials:
        kept = [_keep_best_epoch(fold, drawn) for fold, drawn in zip(folds, by_fold, strict=True)]
        objective = np.mean([f1 for f1, _ in kept], axis=0).round(9)
        better = objective > best
        best[better] = objective[better]
        chosen[better] = np.hstack([predicted for _, predicted in kept])[better]

    left_out = np.array([scores.weighted_f1(truth, *pair) for pair in zip(chosen, (draws == 0) * 1.0, strict=True)])
    return widened(wilson(float(np.nanmean(left_out)), len(truth)), left_out)


def _keep_best_epoch(fold: Validation, drawn: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each resample, the F1 and the predictions of the epoch that training would have kept."""
    predicted = fold.probabilities.argmax(axis=-1)
    f1 = np.nan_to_num(scores.weighted_f1(fold.truth, predicted.T, drawn)).round(9)
    top = f1.max(axis=1)
    epoch = np.where(f1 == top[:, None], drawn @ fold.losses.T, np.inf).argmin(axis=1)
    return top, predicted[epoch]

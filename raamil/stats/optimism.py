"""The cross-validated weighted F1, corrected for every choice that the labels made: epoch, trial and scale.

This is bootstrap bias-corrected cross-validation (Tsamardinos, Greasidou and Borboudakis, 2018):
make the choices on a resample of the patients, and score them on the patients left out.

``draws`` is (resamples, patients): how often each patient was drawn.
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
    epoch_rule: str = "f1"

    @classmethod
    def without_epochs(cls, truth: np.ndarray, probabilities: np.ndarray) -> "Validation":
        return cls(truth, probabilities[None], np.zeros((1, len(truth))))


Trials = Sequence[Sequence[Validation]]
"""Each complete trial's folds. They all have the same patients, in one order."""


def corrected_weighted_f1(trials: Trials, scout_optimism: float = 0.0) -> Estimate:
    """Trials exist only at the scale that the scout chose, so that choice is not replayed but subtracted."""
    resampled = (_left_out_f1(trials) - scout_optimism).clip(min=0)
    return corrected_estimate(resampled, sum(len(fold.truth) for fold in trials[0]))


def gain_over_first(trials: Trials) -> Estimate:
    """The corrected figure of the whole search, minus that of its first trial alone, on the same resamples."""
    gaps = _left_out_f1(trials) - _left_out_f1(trials[:1])
    gain = float(np.nanmean(gaps))
    return widened(Estimate(gain, gain, gain), gaps)


def corrected_estimate(left_out: np.ndarray, patients: int) -> Estimate:
    return widened(wilson(float(np.nanmean(left_out)), patients), left_out)


def choice_optimism(left_out: np.ndarray, replayed: np.ndarray, chosen: int) -> float:
    """How much the candidate ``chosen`` on all the patients is flattered by having been chosen.

    ``left_out`` is (candidates, resamples), and ``replayed`` is the candidate that each resample chooses.
    """
    honest = left_out[replayed, np.arange(len(replayed))]
    return max(float(np.nanmean(left_out[chosen] - honest)), 0.0)


def replay(trials: Trials, draws: np.ndarray) -> np.ndarray:
    """(resamples, patients): the classes predicted by the trial and the epochs that each resample would keep."""
    fold_ends = np.cumsum([len(fold.truth) for fold in trials[0]])
    by_fold = np.split(draws, fold_ends[:-1], axis=1)
    best, chosen = np.full(len(draws), -np.inf), np.zeros(draws.shape, int)
    for folds in trials:
        kept = [_keep_best_epoch(fold, drawn) for fold, drawn in zip(folds, by_fold, strict=True)]
        objective = np.mean([f1 for f1, _ in kept], axis=0).round(9)
        better = objective > best
        best[better] = objective[better]
        chosen[better] = np.hstack([predicted for _, predicted in kept])[better]
    return chosen


def f1_by_resample(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Both ``predicted`` and ``weights`` are (resamples, patients)."""
    return np.array([scores.weighted_f1(truth, *pair) for pair in zip(predicted, weights * 1.0, strict=True)])


def _left_out_f1(trials: Trials) -> np.ndarray:
    truth = np.concatenate([fold.truth for fold in trials[0]])
    draws = scores.resamples(len(truth), RESAMPLES)
    return f1_by_resample(truth, replay(trials, draws), draws == 0)


def _keep_best_epoch(fold: Validation, drawn: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each resample, the F1 and the predictions of the epoch that training would have kept."""
    predicted = fold.probabilities.argmax(axis=-1)
    f1 = np.nan_to_num(scores.weighted_f1(fold.truth, predicted.T, drawn)).round(9)
    losses = drawn @ fold.losses.T
    if fold.epoch_rule == "f1":
        losses = np.where(f1 == f1.max(axis=1, keepdims=True), losses, np.inf)
    epoch = losses.argmin(axis=1)
    return f1[np.arange(len(f1)), epoch], predicted[epoch]

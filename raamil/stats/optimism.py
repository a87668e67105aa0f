"""The cross-validated weighted F1, corrected for every choice that the labels made: epoch, trial, blend and scale.

This is bootstrap bias-corrected cross-validation (Tsamardinos, Greasidou and Borboudakis, 2018):
make the choices on a resample of the patients, and score them on the patients left out.

``draws`` is (resamples, patients): how often each patient was drawn.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raamil.stats import blending, scores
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

    @property
    def kept(self) -> np.ndarray:
        """The probabilities at the epoch that was kept."""
        return _keep_best_epoch(self, np.ones((1, len(self.truth))))[1][0]

    @classmethod
    def without_epochs(cls, truth: np.ndarray, probabilities: np.ndarray) -> "Validation":
        return cls(truth, probabilities[None], np.zeros((1, len(truth))))


Trials = Sequence[Sequence[Validation]]
"""Each complete trial's folds. They all have the same patients, in one order."""
Partners = Sequence[Sequence[Validation]]
"""The folds of each member that the chosen trial is blended with, by weights that are learnt."""


@dataclass(frozen=True)
class LeftOut:
    """What the choices of each resample predict for the patients whom it left out."""

    truth: np.ndarray
    predicted: np.ndarray
    """(resamples, patients)."""
    unseen: np.ndarray
    """(resamples, patients): who was left out."""

    @property
    def by_resample(self) -> np.ndarray:
        return f1_by_resample(self.truth, self.predicted, self.unseen)

    @property
    def pooled(self) -> float:
        """One weighted F1 of all the resamples, in which each patient counts once.

        The mean of ``by_resample`` would be lower, since F1 is biased where only a handful of patients are scored.
        """
        classes = np.arange(max(self.truth.max(), self.predicted.max()) + 1)
        called = np.array([((self.predicted == label) & self.unseen).sum(axis=0) for label in classes])
        shares = called / np.maximum(self.unseen.sum(axis=0), 1)
        truth = np.tile(self.truth, len(classes))
        return float(scores.weighted_f1(truth, np.repeat(classes, len(self.truth)), shares.ravel()))

    def estimate(self, less: float = 0.0) -> Estimate:
        return widened(wilson(max(self.pooled - less, 0), len(self.truth)), (self.by_resample - less).clip(min=0))


def corrected_weighted_f1(trials: Trials, scout_optimism: float = 0.0, partners: Partners = ()) -> Estimate:
    """Trials exist only at the scale that the scout chose, so that choice is not replayed but subtracted."""
    return _left_out(trials, partners).estimate(less=scout_optimism)


def gain_over_first(trials: Trials, partners: Partners = ()) -> Estimate:
    """The corrected figure of the whole search, minus that of its first trial alone, on the same resamples."""
    whole, first = _left_out(trials, partners), _left_out(trials[:1], partners)
    gain = whole.pooled - first.pooled
    return widened(Estimate(gain, gain, gain), whole.by_resample - first.by_resample)


def draws_within(truth: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Resamples that keep each fold's number of each class. Otherwise a small fold would often choose by one class.

    A patient who is alone of their kind could never be left out so. Those are drawn together, fold by fold.
    """
    _, kinds, sizes = np.unique(np.stack([folds, truth]), axis=1, return_inverse=True, return_counts=True)
    strata = np.where(sizes[kinds] > 1, kinds, -1 - folds)
    random, draws = np.random.default_rng(0), np.empty((RESAMPLES, len(truth)))
    for stratum in np.unique(strata):
        size = int((strata == stratum).sum())
        shape = (RESAMPLES, 1)
        own = random.multinomial(size, np.full(size, 1 / size), RESAMPLES) if size > 1 else random.poisson(1, shape)
        draws[:, strata == stratum] = own
    return draws


def folds_of(trials: Trials) -> tuple[np.ndarray, np.ndarray]:
    """Each patient's class and fold."""
    sizes = [len(fold.truth) for fold in trials[0]]
    return np.concatenate([fold.truth for fold in trials[0]]), np.repeat(range(len(sizes)), sizes)


def choice_optimism(left_out: np.ndarray, replayed: np.ndarray, chosen: int) -> float:
    """How much the candidate ``chosen`` on all the patients is flattered by having been chosen.

    ``left_out`` is (candidates, resamples), and ``replayed`` is the candidate that each resample chooses.
    """
    honest = left_out[replayed, np.arange(len(replayed))]
    return max(float(np.nanmean(left_out[chosen] - honest)), 0.0)


def replay(trials: Trials, draws: np.ndarray, partners: Partners = ()) -> np.ndarray:
    """(resamples, patients): the classes predicted by the trial, epochs and weights that each resample would keep."""
    chosen = _keep_best_trial(trials, draws)
    if partners:
        members = [chosen, *(_keep_best_trial([folds], draws) for folds in partners)]
        chosen = blending.blended(members, blending.fit_weights(members, folds_of(trials)[0], draws))
    return chosen.argmax(axis=-1)


def _keep_best_trial(trials: Trials, draws: np.ndarray) -> np.ndarray:
    """(resamples, patients, classes)."""
    fold_ends = np.cumsum([len(fold.truth) for fold in trials[0]])
    by_fold = np.split(draws, fold_ends[:-1], axis=1)
    best, chosen = np.full(len(draws), -np.inf), np.zeros((*draws.shape, trials[0][0].probabilities.shape[-1]))
    for folds in trials:
        kept = [_keep_best_epoch(fold, drawn) for fold, drawn in zip(folds, by_fold, strict=True)]
        objective = np.mean([f1 for f1, _ in kept], axis=0).round(9)
        better = objective > best
        best[better] = objective[better]
        chosen[better] = np.hstack([probabilities for _, probabilities in kept])[better]
    return chosen


def f1_by_resample(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Both ``predicted`` and ``weights`` are (resamples, patients)."""
    total = np.zeros(len(weights))
    for label in np.unique(truth):
        real, called = weights * (truth == label), weights * (predicted == label)
        support = real.sum(axis=1)
        total += support * scores.ratio(2 * (real * (predicted == label)).sum(axis=1), support + called.sum(axis=1), 0)
    return scores.ratio(total, weights.sum(axis=1))


def _left_out(trials: Trials, partners: Partners) -> LeftOut:
    truth, folds = folds_of(trials)
    draws = draws_within(truth, folds)
    return LeftOut(truth, replay(trials, draws, partners), draws == 0)


def _keep_best_epoch(fold: Validation, drawn: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each resample, the F1 and the probabilities of the epoch that training would have kept."""
    predicted = fold.probabilities.argmax(axis=-1)
    f1 = np.nan_to_num(scores.weighted_f1(fold.truth, predicted.T, drawn)).round(9)
    losses = drawn @ fold.losses.T
    if fold.epoch_rule == "f1":
        losses = np.where(f1 == f1.max(axis=1, keepdims=True), losses, np.inf)
    epoch = losses.argmin(axis=1)
    return f1[np.arange(len(f1)), epoch], fold.probabilities[epoch]

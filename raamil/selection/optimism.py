"""Cross-validated figures, corrected for every choice that the labels made: epoch, trial, blend and scale.

This is bootstrap bias-corrected cross-validation (Tsamardinos, Greasidou and Borboudakis, 2018):
make the choices on a resample of the patients, and score them on the patients left out.

``draws`` is (resamples, patients): how often each patient was drawn.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from raamil.outcomes.outcome import Outcome
from raamil.selection import blending
from raamil.selection.stopping_rule import trials_wanted
from raamil.stats.intervals import Estimate, widened
from raamil.stats.objectives import Objective

RESAMPLES = 1000


@dataclass(frozen=True)
class Validation:
    """What one fold's model said of its validation patients, at every epoch that ran."""

    truth: np.ndarray
    outputs: np.ndarray
    """(epochs, patients, width)."""
    losses: np.ndarray
    """(epochs, patients)."""
    epoch_metric: Objective | None = None
    """What the kept epoch is best at. Ties, or with ``None`` all epochs, are decided by the loss."""

    @property
    def kept(self) -> np.ndarray:
        """The outputs at the epoch that was kept."""
        return self.outputs[_best_epochs(self, np.ones((1, len(self.truth))))[0]]

    @property
    def impartial(self) -> np.ndarray:
        """Each patient's outputs at the epoch that the fold's other patients would have kept.

        At the epoch that they helped to choose, a network with no skill would seem to have some, and get a say for it.
        """
        patients = np.arange(len(self.truth))
        return self.outputs[_best_epochs(self, 1 - np.eye(len(patients))), patients]

    @classmethod
    def without_epochs(cls, truth: np.ndarray, outputs: np.ndarray) -> "Validation":
        return cls(truth, outputs[None], np.zeros((1, len(truth))))


Trials = Sequence[Sequence[Validation]]
"""Each complete trial's folds. They all have the same patients, in one order."""
Partners = Sequence[Sequence[Validation]]
"""The folds of each member that the chosen trial is blended with, by weights that are learnt."""


@dataclass(frozen=True)
class Search:
    """All that a model was chosen from."""

    outcome: Outcome
    objective: Objective
    trials: Trials
    partners: Partners = ()
    scout_optimism: float = 0.0
    """Trials exist only at the scale that the scout chose, so that choice is not replayed but subtracted."""
    until_no_gain: bool = False
    """Whether the stopping rule ended it. A resample then chooses only among the trials that it would have run."""


@dataclass(frozen=True)
class LeftOut:
    """What the choices of each resample predict for the patients whom it left out."""

    truth: np.ndarray
    folds: np.ndarray
    outputs: np.ndarray
    """(resamples, patients, width)."""
    unseen: np.ndarray
    """(resamples, patients): 1 for who was left out."""

    def by_resample(self, figure: Objective) -> np.ndarray:
        return figure.by_resample(self.truth, self.folds, self.outputs, self.unseen)

    def pooled(self, figure: Objective) -> float:
        return figure.pooled(self.truth, self.folds, self.outputs, self.unseen)

    def estimate(self, figure: Objective, less: float = 0.0) -> Estimate:
        floor = figure.narrowest_interval(max(self.pooled(figure) - less, figure.lowest), self.truth)
        return widened(floor, (self.by_resample(figure) - less).clip(min=figure.lowest))


def corrected_figures(search: Search) -> dict[str, Estimate]:
    """Of every objective by its key, whichever made the choices."""
    left_out = _left_out(search)
    return {figure.key: left_out.estimate(figure, search.scout_optimism) for figure in search.outcome.objectives}


@dataclass(frozen=True)
class TrialCurve:
    """The corrected objective had the search ended sooner: at its first complete trial, ..., halfway, and whole."""

    trials: Sequence[int]
    scores: Sequence[Estimate]
    gains: Sequence[Estimate]
    """The whole search's figure minus each, on the same resamples."""

    @classmethod
    def of(cls, search: Search, numbers: Sequence[int], total: int) -> "TrialCurve":
        """``numbers`` are those of the complete trials. The ``total`` counts pruned and failed ones too."""
        figure = search.objective
        sizes = sorted({max(int(total * share), min(numbers) + 1) for share in (0, 0.125, 0.25, 0.5, 1)})
        counts = [sum(number < size for number in numbers) for size in sizes]
        by_count = {count: _left_out(replace(search, trials=search.trials[:count])) for count in set(counts)}
        parts = [by_count[count] for count in counts]
        pooled = np.array([part.pooled(figure) for part in parts])
        resampled = np.array([part.by_resample(figure) for part in parts])
        differences = zip((pooled[-1] - pooled).tolist(), resampled[-1] - resampled, strict=True)
        gains = [widened(Estimate(gain, gain, gain), each) for gain, each in differences]
        return cls(sizes, [part.estimate(figure, search.scout_optimism) for part in parts], gains)


def draws_within(strata: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Resamples that keep each fold's number of each stratum. Otherwise a small fold would often choose by one class.

    A patient who is the only one of their stratum in a fold would then never be left out, so such patients are drawn
    together, fold by fold.
    """
    _, kinds, sizes = np.unique(np.stack([folds, strata]), axis=1, return_inverse=True, return_counts=True)
    groups = np.where(sizes[kinds] > 1, kinds, -1 - folds)
    random = np.random.default_rng(0)
    draws = np.empty((RESAMPLES, len(strata)))
    for group in np.unique(groups):
        patients = groups == group
        if (size := int(patients.sum())) > 1:
            draws[:, patients] = random.multinomial(size, np.full(size, 1 / size), RESAMPLES)
        else:
            draws[:, patients] = random.poisson(1, (RESAMPLES, 1))
    return draws


def folds_of(trials: Trials) -> tuple[np.ndarray, np.ndarray]:
    """Each patient's truth and fold."""
    sizes = [len(fold.truth) for fold in trials[0]]
    return np.concatenate([fold.truth for fold in trials[0]]), np.repeat(range(len(sizes)), sizes)


def choice_optimism(left_out: np.ndarray, replayed: np.ndarray, chosen: int) -> float:
    """How much the candidate ``chosen`` on all the patients is flattered by having been chosen.

    ``left_out`` is (candidates, resamples), and ``replayed`` is the candidate that each resample chooses.
    """
    honest = left_out[replayed, np.arange(len(replayed))]
    return max(float(np.nanmean(left_out[chosen] - honest)), 0.0)


def replay(search: Search, draws: np.ndarray) -> np.ndarray:
    """(resamples, patients, width): the outputs of the trial, epochs and weights that each resample keeps."""
    numbers, chosen = _keep_best_trial(search.trials, draws, search.objective, search.until_no_gain)
    if not search.partners:
        return chosen
    teachers = [np.array([impartial(folds) for folds in search.trials])[numbers], *map(impartial, search.partners)]
    members = [chosen, *(_keep_best_trial([folds], draws, search.outcome.main_metric)[1] for folds in search.partners)]
    truth, _ = folds_of(search.trials)
    weights = blending.fit_weights(search.outcome, teachers, truth, draws)
    return blending.blended(search.outcome, members, weights)


def impartial(folds: Sequence[Validation]) -> np.ndarray:
    """(patients, width), fold after fold."""
    return np.vstack([fold.impartial for fold in folds])


def _keep_best_trial(
    trials: Trials, draws: np.ndarray, objective: Objective, until_no_gain: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Each resample's trial, and that trial's outputs."""
    fold_ends = np.cumsum([len(fold.truth) for fold in trials[0]])
    by_fold = np.split(draws, fold_ends[:-1], axis=1)
    best = np.full(len(draws), -np.inf)
    chosen = np.zeros((*draws.shape, trials[0][0].outputs.shape[-1]))
    numbers = np.zeros(len(draws), int)
    scores = np.zeros((len(trials), len(by_fold), len(draws)))
    for number, folds in enumerate(trials):
        kept = [fold.outputs[_best_epochs(fold, drawn)] for fold, drawn in zip(folds, by_fold, strict=True)]
        for place, (fold, outputs, drawn) in enumerate(zip(folds, kept, by_fold, strict=True)):
            score = objective.by_resample(fold.truth, np.zeros(len(fold.truth), int), outputs, drawn)
            scores[number, place] = np.nan_to_num(score).round(9)
        mean = scores[number].mean(axis=0).round(9)
        better = mean > best
        if until_no_gain:
            better &= number < trials_wanted(scores[:number])
        best[better] = mean[better]
        numbers[better] = number
        chosen[better] = np.hstack(kept)[better]
    return numbers, chosen


def _left_out(search: Search) -> LeftOut:
    truth, folds = folds_of(search.trials)
    draws = draws_within(search.outcome.strata(truth), folds)
    return LeftOut(truth, folds, replay(search, draws), (draws == 0) * 1.0)


def _best_epochs(fold: Validation, drawn: np.ndarray) -> np.ndarray:
    """For each resample, the epoch that training would have kept."""
    losses = drawn @ fold.losses.T
    if fold.epoch_metric:
        scores = np.nan_to_num(fold.epoch_metric.by_model(fold.truth, fold.outputs, drawn)).round(9)
        losses = np.where(scores == scores.max(axis=1, keepdims=True), losses, np.inf)
    return losses.argmin(axis=1)

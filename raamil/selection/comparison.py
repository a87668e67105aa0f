"""Whole searches compared on the patients that they share, each with its own choices replayed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raamil.selection.optimism import RESAMPLES, LeftOut, Search, choice_optimism, draws_within, folds_of, replay
from raamil.stats.intervals import Estimate, difference
from raamil.stats.objectives import Objective


@dataclass(frozen=True)
class Comparison:
    patients: int
    """How many are in every search."""
    corrected: list[Estimate]
    """Each search's corrected figure on those."""
    differences: dict[tuple[int, int], Estimate]
    """The first search minus the second, for every ordered pair."""
    best: int
    optimism: float
    """How much the best search's figure is flattered by having been picked from these."""


def compare(searches: Sequence[Search], patients: Sequence[Sequence[int]], figure: Objective) -> Comparison:
    """One resample of everyone serves all the searches. Each chooses on its own patients, as it really did.

    ``patients`` are each search's, in the order of its folds. One patient has one number in every search.
    """
    everyone = np.unique(np.concatenate(patients))
    shared = sorted(set.intersection(*map(set, patients)))
    draws = _draws(searches, patients, everyone)
    corrected = []
    left_out, drawn = np.empty((2, len(searches), RESAMPLES))
    for number, search in enumerate(searches):
        its_draws = draws[:, np.searchsorted(everyone, patients[number])]
        scored = np.isin(patients[number], shared)
        truth, folds = (each[scored] for each in folds_of(search.trials))
        outputs = replay(search, its_draws)[:, scored]
        weights = its_draws[:, scored]
        unseen = LeftOut(truth, folds, outputs, (weights == 0) * 1.0)
        corrected.append(unseen.estimate(figure, less=search.scout_optimism))
        left_out[number] = (unseen.by_resample(figure) - search.scout_optimism).clip(min=figure.lowest)
        drawn[number] = figure.by_resample(truth, folds, outputs, weights)

    values = np.array([estimate.value for estimate in corrected])
    # A user picks by the corrected figure, so a resample does too: by its own score, less that score's usual optimism.
    as_seen = drawn - np.nanmean(drawn, axis=1, keepdims=True) + values[:, None]
    best = int(values.argmax())
    optimism = choice_optimism(left_out, np.nan_to_num(as_seen).argmax(axis=0), best)

    pairs = [(a, b) for a in range(len(searches)) for b in range(len(searches)) if a != b]
    differences = {(a, b): difference(values[a] - values[b], left_out[a] - left_out[b], len(shared)) for a, b in pairs}
    return Comparison(len(shared), corrected, differences, best, optimism)


def _draws(searches: Sequence[Search], patients: Sequence[Sequence[int]], everyone: np.ndarray) -> np.ndarray:
    """Drawn within each patient's stratum and fold in the first search that has them."""
    strata, folds = np.empty((2, len(everyone)), int)
    for search, numbers in zip(reversed(searches), reversed(patients), strict=True):
        places = np.searchsorted(everyone, numbers)
        truth, folds[places] = folds_of(search.trials)
        strata[places] = search.outcome.strata(truth)
    return draws_within(strata, folds)

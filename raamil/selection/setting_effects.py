"""Which settings of a search mattered, and which of their values did harm.

The sampler tries good values together, so each setting is tested with the others held equal: by an F test in an
additive model of the trials' ranks. Settings leave that model, the least telling first, until all the rest pass.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

LEVEL = 0.02
"""Shared among the settings. It is under 0.05 because the sampler's trials are not independent."""
LEAST_HARM = 0.03
"""A smaller loss of score is not called harm, however sure it is."""
BANDS = 4
"""A range is compared in this many equal parts."""


@dataclass(frozen=True)
class Tried:
    places: np.ndarray
    """For each trial, its choice's number or its place from 0 to 1 in a range. It is NaN where the setting was idle."""
    is_range: bool

    @property
    def bands(self) -> np.ndarray:
        return np.minimum(np.floor(self.places * BANDS), BANDS - 1) if self.is_range else self.places

    @property
    def terms(self) -> np.ndarray:
        """(trials, terms): a cubic, or an indicator for each choice. An idle setting counts as its average."""
        active = ~np.isnan(self.places)
        places = self.places[active, None]
        columns = places ** np.arange(1, 4) if self.is_range else places == np.unique(places)
        terms = np.zeros((len(active), columns.shape[1]))
        terms[active] = columns - columns.mean(axis=0)
        return terms


def leads(scores: Sequence[Sequence[float]]) -> list[np.ndarray]:
    """Each trial's folds, less the complete trials' mean on the same fold: a pruned one may have had only hard ones."""
    folds = max(map(len, scores))
    usual = np.mean([each for each in scores if len(each) == folds], axis=0)
    return [np.array(each) - usual[: len(each)] for each in scores]


def harmful_bands(scores: Sequence[Sequence[float]], settings: Mapping[str, Tried]) -> dict[str, list[float]]:
    """For each setting that mattered, the bands that did worse than its best one. ``scores`` are by trial and fold."""
    means = np.array([each.mean() for each in leads(scores)]).round(9)
    ranks = stats.rankdata(means)
    kept = {name: tried.terms for name, tried in settings.items()}
    while kept:
        p_values = {name: _p_value(ranks, kept, name) for name in kept}
        weakest = max(p_values, key=p_values.__getitem__)
        if p_values[weakest] < LEVEL / len(settings):
            break
        del kept[weakest]
    return {name: _worse(_residuals(means, kept, without=name)[0], settings[name].bands) for name in kept}


def _residuals(scores: np.ndarray, terms: Mapping[str, np.ndarray], without: str = "") -> tuple[np.ndarray, int]:
    """With their degrees of freedom."""
    design = np.column_stack([np.ones(len(scores)), *(each for name, each in terms.items() if name != without)])
    weights, _, used, _ = np.linalg.lstsq(design, scores, rcond=1e-9)
    return (scores - design @ weights).round(9), len(scores) - int(used)


def _p_value(ranks: np.ndarray, terms: Mapping[str, np.ndarray], name: str) -> float:
    full, freedom = _residuals(ranks, terms)
    reduced, more_freedom = _residuals(ranks, terms, without=name)
    if freedom < 2 or more_freedom == freedom or not reduced.any():
        return 1.0
    return float(stats.beta.cdf(full @ full / (reduced @ reduced), freedom / 2, (more_freedom - freedom) / 2))


def _worse(scores: np.ndarray, bands: np.ndarray) -> list[float]:
    groups = {float(band): scores[bands == band] for band in np.unique(bands[~np.isnan(bands)])}
    best = max(groups.values(), key=np.mean)
    lower = {band: each for band, each in groups.items() if each.mean() < best.mean() - LEAST_HARM}
    p_values = {band: stats.mannwhitneyu(each, best, alternative="less").pvalue for band, each in lower.items()}
    return [band for band, p_value in p_values.items() if p_value < 0.05 / len(groups)]

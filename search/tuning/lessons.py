"""What a study's trials show of each searched setting, and of running more of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from raamil.selection.optimism import TrialCurve
from raamil.selection.setting_effects import Tried, harmful_bands
from search.study.space import Space, searched
from search.tuning.trials import Trial, ranked

FEWEST_TRIALS = 20
"""The sampler draws its first ten at random, so a shorter search that stays level says little."""
LEAST_GAIN = 0.01


@dataclass(frozen=True)
class Lesson:
    trials: Sequence[Trial]
    """Those that have a score, and in which the setting acted."""
    mattered: bool
    harmful: Sequence[Sequence[Trial]]
    """The trials of each harmful choice or stretch of the range, by rising value."""
    edge: str
    """``lower`` or ``upper``, if it mattered, the best trial lies at that edge, and none beyond was pruned."""


def lessons(space: Space, trials: Sequence[Trial]) -> dict[str, Lesson]:
    """A setting that never acted with two values has none."""
    if not ranked(list(trials)):
        return {}
    scored = [trial for trial in trials if trial.has_result]
    settings = {
        name: Tried(np.array([place(entry, trial.values.get(name)) for trial in scored]), isinstance(entry, dict))
        for name, entry in searched(space).items()
        if len({trial.values[name] for trial in scored if name in trial.values}) > 1
    }
    harmful = harmful_bands([trial.scores for trial in scored], settings)
    best = scored.index(ranked(scored)[0])
    found = {}
    for name, tried in settings.items():
        active = [index for index in np.argsort(tried.places) if name in scored[index].values]
        is_harmful = np.isin(tried.bands, harmful.get(name, [])) & (tried.bands != tried.bands[best])
        stretches = np.where(is_harmful, 0 if tried.is_range else tried.bands, -1)
        runs = [[scored[i] for i in run] for key, run in groupby(active, stretches.__getitem__) if key >= 0]
        edge = _edge(tried, scored, best) if name in harmful and tried.is_range else ""
        found[name] = Lesson([scored[index] for index in active], name in harmful, runs, edge)
    return found


def more_trials(curve: TrialCurve) -> str:
    """By what the second half of the search added."""
    if len(curve.trials) < 2 or curve.trials[-1] < FEWEST_TRIALS:
        return "few"
    gain = curve.gains[-2]
    if gain.value < LEAST_GAIN:
        return "level"
    return "rising" if gain.low > 0 else "unclear"


def place(entry: Any, value: Any) -> float:
    """As ``Tried`` has it."""
    if value is None:
        return np.nan
    if isinstance(entry, list):
        return entry.index(value)
    low, here, high = (np.log(x) if entry["log"] else x for x in (entry["low"], value, entry["high"]))
    return float((here - low) / (high - low))


def _edge(tried: Tried, trials: Sequence[Trial], best: int) -> str:
    pruned = np.array([trial.state == "pruned" for trial in trials])
    for edge, distances in {"lower": tried.places, "upper": 1 - tried.places}.items():
        if distances[best] < 0.05 and not pruned[distances < distances[best]].any():
            return edge
    return ""

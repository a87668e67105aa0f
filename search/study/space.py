"""The search space: which training settings are searched, over what, and which are fixed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from raamil.nn.settings import SETTINGS, OwnModel, TrainingSettings, uses_raa

Space = dict[str, Any]
"""Every setting, as in the TOML file: a list of choices, a ``{low, high, log}`` range, or a fixed value."""

_DEFAULT_SEARCH: Space = {
    "kernel_size": [3, 5, 7],
    "focal_gamma": {"low": 0.0, "high": 4.0, "log": False},
    "label_smoothing": {"low": 0.0, "high": 0.2, "log": False},
    "learning_rate": {"low": 2e-5, "high": 2e-3, "log": True},
}


def build_space(changes: Mapping[str, Any]) -> Space:
    """The default space with the user's changes."""
    space = TrainingSettings().params | _DEFAULT_SEARCH | dict(changes)
    if not may_use_raa(space):  # There is then no neighbourhood to search.
        space |= {name: SETTINGS[name].default for name in ("kernel_size", "affinity_width")}
    return space


def searched(space: Space) -> Space:
    return {name: entry for name, entry in space.items() if isinstance(entry, list | dict)}


def extremes(space: Space, name: str) -> list[Any]:
    """A setting's choices, its one value, or the ends of its range."""
    entry = space[name]
    if isinstance(entry, dict):
        return [entry["low"], entry["high"]]
    return entry if isinstance(entry, list) else [entry]


def may_use_raa(space: Space) -> bool:
    return any(map(uses_raa, extremes(space, "model")))


def corners(space: Space) -> tuple[TrainingSettings, TrainingSettings]:
    """The settings with every value at its lowest, and at its highest."""
    lowest, highest = ({name: pick(extremes(space, name)) for name in SETTINGS} for pick in (min, max))
    return TrainingSettings(**lowest), TrainingSettings(**highest)


def kernel_sizes(space: Space) -> list[int]:
    """Those that a trial may use."""
    return extremes(space, "kernel_size") if may_use_raa(space) else []


def settings_for(space: Space, values: Mapping[str, Any], own_model: OwnModel | None = None) -> TrainingSettings:
    chosen = space | dict(values)
    if own_model:
        own_model = replace(own_model, keywords={name: chosen[name] for name in own_model.keywords})
    return TrainingSettings(**{name: chosen[name] for name in SETTINGS}, own_model=own_model)


def first_values(space: Space, preferred: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Trial 0: each setting's ``preferred`` value or default, or the nearest that the space allows."""
    values = {}
    for name, entry in searched(space).items():
        wanted: Any = (TrainingSettings().params | dict(preferred or {})).get(name)
        allowed = extremes(space, name)
        if wanted not in allowed and any(not isinstance(x, int | float) for x in (wanted, *allowed)):
            values[name] = allowed[0]
        elif isinstance(entry, dict):
            values[name] = min(max(wanted, entry["low"]), entry["high"])
        elif wanted in entry:
            values[name] = wanted
        else:
            values[name] = min((abs(choice - wanted), choice) for choice in entry)[1]
    return values


def brief(value: Any) -> str:
    """One value of a setting, for a table or an axis."""
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def describe(entry: Any) -> str:
    if isinstance(entry, dict):
        return f"{entry['low']:g} to {entry['high']:g}" + (", log" if entry["log"] else "")
    return ", ".join(map(str, entry)) if isinstance(entry, list | tuple) else str(entry)

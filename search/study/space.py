"""The search space: which training settings are searched, over what, and which are fixed."""

import tomllib
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from raamil.errors import InputError
from raamil.nn.settings import SETTINGS, TrainingSettings, bounded
from raamil.tables.spreadsheets import decode
from search.study.declaration import suggestion

Space = dict[str, Any]
"""Every setting, as in the TOML file: a list of choices, a ``{low, high, log}`` range, or a fixed value."""

MAX_CONFIG_BYTES = 100_000

_DEFAULT_SEARCH: Space = {
    "kernel_size": [3, 5, 7],
    "focal_gamma": {"low": 0.0, "high": 4.0, "log": False},
    "label_smoothing": {"low": 0.0, "high": 0.2, "log": False},
    "learning_rate": {"low": 2e-5, "high": 2e-3, "log": True},
}


def build_space(changes: Mapping[str, Any]) -> Space:
    """The default space with the user's changes."""
    space = asdict(TrainingSettings()) | _DEFAULT_SEARCH | dict(changes)
    if space["model"] == "vanilla":  # It has no neighbourhood, so there is nothing to search there.
        space |= {name: SETTINGS[name].default for name in ("kernel_size", "affinity_width")}
    return space


def searched(space: Space) -> Space:
    return {name: entry for name, entry in space.items() if isinstance(entry, list | dict)}


def kernel_sizes(space: Space) -> list[int]:
    """Those that a trial may use."""
    sizes = space["kernel_size"]
    return [] if space["model"] == "vanilla" else sizes if isinstance(sizes, list) else [sizes]


def settings_for(space: Space, values: Mapping[str, Any]) -> TrainingSettings:
    return TrainingSettings(**(space | dict(values)))


def first_values(space: Space) -> dict[str, Any]:
    """Trial 0: each setting's default, or the nearest value that the space allows."""
    values = {}
    for name, entry in searched(space).items():
        default: Any = SETTINGS[name].default
        if isinstance(entry, list):
            values[name] = min((abs(choice - default), choice) for choice in entry)[1]
        else:
            values[name] = min(max(default, entry["low"]), entry["high"])
    return values


def describe(entry: Any) -> str:
    if isinstance(entry, dict):
        return f"{entry['low']:g} to {entry['high']:g}" + (", log" if entry["log"] else "")
    return ", ".join(map(str, entry)) if isinstance(entry, list) else str(entry)


def read_config(path: Path) -> Space:
    """The ``[space]`` table of a TOML file. Every mistake in it is reported at once."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
        if len(content) > MAX_CONFIG_BYTES:
            raise InputError(f"{path} is over {MAX_CONFIG_BYTES:,} bytes. Give --config a file of settings alone.")
        text = decode(content)[0].replace("\u00a0", " ")  # As pasted from a web page.
        document = tomllib.loads("\n".join(text.splitlines()) + "\n")
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Check the path after --config.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}. Correct that line.") from None
    table = document.pop("space", None)
    problems = [f'"{key}" is outside the [space] table, where every setting belongs.' for key in document]
    if not isinstance(table, dict):
        table, problems = {}, problems or ["there is no [space] table. Add one, with the settings below it."]
    changes = {}
    for name, entry in table.items():
        try:
            changes[name] = _entry(name, entry)
        except InputError as error:
            problems.append(str(error))
    if problems:
        raise InputError("\n".join(f"{path}: {problem}" for problem in problems))
    return changes


def _entry(name: str, entry: Any) -> Any:
    if name not in SETTINGS:
        raise InputError(f'"{name}" is not a setting. {suggestion(name, SETTINGS, "settings")}')
    if not isinstance(entry, list | dict):
        return bounded(name, entry)
    if name == "model":
        raise InputError("model cannot be searched. Every RAA study is compared with vanilla MIL anyway.")
    if isinstance(entry, list):
        choices = sorted({bounded(name, choice) for choice in entry})
        if not choices:
            raise InputError(f"{name} has no choices. Give at least one.")
        return choices if len(choices) > 1 else choices[0]
    log = entry.get("log", False)
    if entry.keys() - {"log"} != {"low", "high"} or not isinstance(log, bool):
        raise InputError(f"{name} must be a range such as {{ low = 1, high = 3, log = false }}, not {entry}.")
    low, high = bounded(name, entry["low"]), bounded(name, entry["high"])
    if low >= high or (log and low <= 0):
        raise InputError(f"{name} needs low below high, and above 0 on a log scale, not {low} to {high}.")
    return list(range(low, high + 1, 2)) if name == "kernel_size" else {"low": low, "high": high, "log": log}

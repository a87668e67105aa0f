"""Reading the TOML file that ``--config`` names: settings in ``[space]``, and an encoder in ``[encoder]``."""

import tomllib
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel, FiniteFloat, StrictBool, StrictInt, StrictStr, ValidationError

from raamil.errors import InputError
from raamil.features.catalogue import EncoderRow
from raamil.nn.settings import SETTINGS, OwnModel, bounded
from raamil.tables.spreadsheets import decode
from raamil.validation import validated
from search.study.declaration import suggestion
from search.study.space import Space

MAX_CONFIG_BYTES = 100_000
_LISTED_RANGES = {"kernel_size": 2, "layer": 1}
"""Ranges that are searched as a list of choices, since the cache is prepared for each, and their steps."""


@dataclass(frozen=True)
class Config:
    space: Space = field(default_factory=dict)
    """The user's changes to the space."""
    encoder: EncoderRow | None = None
    weights: Path | None = None
    own_model: OwnModel | None = None
    """The module that ``--model`` names, with the defaults of those of its keywords that ``space`` has."""


class _Range(BaseModel, extra="forbid"):
    low: Any
    high: Any
    log: StrictBool = False


def read_config(path: Path, keywords: Collection[str] = ()) -> Config:
    """Every mistake in the file is reported at once. ``keywords`` are those of a user's own model."""
    document = _document(path)
    tables = {name: document.pop(name) for name in ("space", "encoder") if isinstance(document.get(name), dict)}
    problems = [f'"{key}" is outside the [space] table, where every setting belongs.' for key in document]
    if not (tables or problems):
        problems.append("there is no [space] table. Add one, with the settings below it.")

    changes = {}
    encoder = None
    weights = tables.get("encoder", {}).pop("weights", None)
    if not isinstance(weights, str | None):
        problems.append("[encoder] weights must be a file's name, in quotes.")
    for name, entry in tables.get("space", {}).items():
        try:
            changes[name] = _entry(name, entry, keywords)
        except InputError as error:
            problems.append(str(error))
    if "encoder" in tables:
        try:
            encoder = EncoderRow.model_validate({"name": tables["encoder"].get("architecture")} | tables["encoder"])
        except ValidationError as error:
            problems += [f"[encoder] {'.'.join(map(str, each['loc']))}: {each['msg']}." for each in error.errors()]
    if problems:
        raise InputError("\n".join(f"{path}: {problem}" for problem in problems))
    return Config(changes, encoder, path.parent / Path(weights).expanduser() if weights else None)


def _document(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
        if len(content) > MAX_CONFIG_BYTES:
            raise InputError(f"{path} is over {MAX_CONFIG_BYTES:,} bytes. Give --config a file of settings alone.")
        text = decode(content)[0].replace("\u00a0", " ")  # As pasted from a web page.
        return tomllib.loads("\n".join(text.splitlines()) + "\n")
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Check the path after --config.") from None
    except InputError:
        raise
    except (ValueError, RecursionError) as error:  # Also a number of 5,000 digits, or brackets as deep.
        raise InputError(f"{path} is not valid TOML: {error}. Correct that line.") from None


def _entry(name: str, entry: Any, keywords: Collection[str]) -> Any:
    if name not in (*SETTINGS, *keywords):
        if name == "linear_weight":
            raise InputError(
                '"linear_weight" is not a setting: --preset auto learns each member\'s weight. Remove that line. '
                "A stored study that was made with it keeps its blend."
            )
        raise InputError(f'"{name}" is not a setting. {suggestion(name, [*SETTINGS, *keywords], "settings")}')
    if isinstance(entry, dict):
        return _range(name, entry)
    if not isinstance(entry, list):
        return _value(name, entry)
    choices = sorted({_value(name, choice) for choice in entry}, key=lambda choice: (isinstance(choice, str), choice))
    if not choices:
        raise InputError(f"{name} has no choices. Give at least one.")
    return choices if len(choices) > 1 else choices[0]


def _value(name: str, value: Any) -> Any:
    if name in SETTINGS:
        return bounded(name, value)
    return validated(StrictBool | StrictInt | FiniteFloat | StrictStr, value, name, "a number, a text, true or false")


def _range(name: str, entry: dict[str, Any]) -> Any:
    ends = [SETTINGS[name].default] if name in SETTINGS else [entry.get("low"), entry.get("high")]
    if any(isinstance(end, str | bool) for end in ends):
        raise InputError(f"{name} is not a number, and has no range. Give its choices as a list, in [ and ].")
    given = validated(_Range, entry, name, "a range such as { low = 1, high = 3, log = false }")
    low = _value(name, given.low)
    high = _value(name, given.high)
    if low >= high or (given.log and low <= 0):
        raise InputError(f"{name} needs low below high, and above 0 on a log scale, not {low} to {high}.")
    if name in _LISTED_RANGES:
        return list(range(low, high + 1, _LISTED_RANGES[name]))
    low, high = (low, high) if type(low) is type(high) else (float(low), float(high))
    return {"low": low, "high": high, "log": given.log}

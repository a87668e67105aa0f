"""How an option is declared: one field gives its flag, keyword, help, type, bounds and default.

The annotation is the type: ``bool`` (a switch), ``int``, ``float``, ``str``, ``Path``, or ``tuple[str, ...]``
for a flag that takes several words. ``| None`` is for one that has no default.
"""

import difflib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields, replace
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, ClassVar, Literal, Self, get_args, get_origin

from annotated_types import Interval
from pydantic import StrictBool, StrictStr

from raamil.errors import InputError
from raamil.validation import Number, Whole, validated
from search.command_text import flag, is_set

REQUIRED: Any = MISSING
_TYPES: dict[type, Any] = {bool: StrictBool, int: Whole, float: Number, str: StrictStr}


@dataclass(frozen=True)
class Option:
    help: str
    metavar: str | None = None
    least: float | None = None
    most: float | None = None
    choices: Sequence[str] | None = None
    rule: Callable[[Any], Any] | None = None
    """A further check. It returns the value to use, or raises ``InputError``."""
    positional: bool = False
    by_content: bool = False
    """For a ``StudyOptions`` field: a resume compares what it leads to, such as a file's content, and not its text."""
    shapes_model: bool = True
    """For a ``StudyOptions`` field: whether it can make a model better or worse."""
    # The rest is read from the field.
    name: str = ""
    kind: Any = str
    several: bool = False
    default: Any = None

    @property
    def title(self) -> str:
        return str(self.metavar) if self.positional else flag(self.name)

    def checked(self, value: Any) -> Any:
        if value is None:
            if self.default is REQUIRED:
                raise InputError(f"{self.title} is needed: {self.help}.")
            return self.default
        if not self.several:
            value = self._one(value)
        elif isinstance(value, Iterable) and not isinstance(value, str):
            value = tuple(map(self._one, value)) or self.default
        else:
            value = (self._one(value),)
        return self.rule(value) if self.rule else value

    def _one(self, value: Any) -> Any:
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        if self.kind is Path:  # Path's own expanduser raises for a file such as ~$labels.xlsx.
            return Path(os.path.expanduser(validated(StrictStr, value, self.title, "a path")))  # noqa: PTH111
        if self.choices:
            return validated(Literal[tuple(self.choices)], value, self.title, f"one of {', '.join(self.choices)}")
        return validated(Annotated[_TYPES[self.kind], Interval(ge=self.least, le=self.most)], value, self.title)


def option(help: str, metavar: str | None = None, *, default: Any = None, **limits: Any) -> Any:
    """A field of an ``Options`` class. ``limits`` are further fields of ``Option``."""
    return field(default=None, metadata={"option": Option(help, metavar, default=default, **limits)})


def switch(help: str, **limits: Any) -> Any:
    return option(help, default=False, **limits)


@dataclass(frozen=True, kw_only=True)
class Options:
    """One command's options. Whoever makes them, they are checked, and are of their declared types."""

    GROUPS: ClassVar[tuple[tuple[str, str], ...]] = ()
    """The headings of its ``--help``, each with the names that stand under it."""

    def __post_init__(self) -> None:
        given = {}
        for name, declared in self.declared().items():
            typed = getattr(self, name)
            value = declared.checked(typed)
            object.__setattr__(self, name, value)
            if typed is not None and is_set(value):
                given[name] = value
        object.__setattr__(self, "_given", given)

    @classmethod
    def declared(cls) -> dict[str, Option]:
        found = {}
        for each in fields(cls):
            kind = get_args(each.type)[0] if isinstance(each.type, UnionType) else each.type
            several = get_origin(kind) is tuple
            kind = get_args(kind)[0] if several else kind
            found[each.name] = replace(each.metadata["option"], name=each.name, kind=kind, several=several)
        return found

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        known = list(cls.declared())
        for name in keywords:
            if name not in known:
                raise InputError(f'"{name}" is not an option here. {suggestion(name, known, "options")}')
        return cls(**keywords)

    def given(self) -> dict[str, Any]:
        """The options that were typed, even if with their default values."""
        return dict(vars(self)["_given"])


def suggestion(name: str, known: Iterable[str], plural: str) -> str:
    close = difflib.get_close_matches(name.lower(), list(known), n=1)
    return f"Did you mean {close[0]}?" if close else f"The {plural} are {', '.join(known)}."

"""A command's flags, made from its declared options."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from raamil.errors import InputError
from search.command_text import command, flag
from search.redaction import redacted
from search.study.declaration import REQUIRED, Option, Options
from search.study.options import CohortOptions


class Parser(argparse.ArgumentParser):
    """``words`` are those after the verb."""

    def __init__(self, verb: str, description: str | None, options: type[Options], words: Sequence[str]) -> None:
        # No abbreviations: a script that used one would break when a similar flag was added.
        super().__init__(prog=command(verb), description=description, allow_abbrev=False)
        self._words = words
        self._declared = options.declared()
        rest = dict(self._declared)
        for title, names in options.GROUPS:
            group = self.add_argument_group(title)
            for name in names.split():
                _add(group, rest.pop(name))
        if options.GROUPS:
            self.usage = "%(prog)s [--data DIR] [options]"
        cohort = self.add_argument_group("reading the cohort")
        # The cohort comes last among the positionals too.
        for option in sorted(rest.values(), key=_reads_cohort):
            _add(cohort if _reads_cohort(option) and not option.positional else self, option)

    def keywords(self) -> dict[str, Any]:
        """What was typed, as keywords. ``Options`` checks the values."""
        typed = vars(self.parse_intermixed_args(self._words))
        for name, option in self._declared.items():
            if isinstance(typed[name], list) and not option.several:
                typed[name] = _only_value(option, typed[name])
        return typed

    def error(self, message: str) -> NoReturn:
        super().error(redacted(message))


def _only_value(option: Option, values: list[Any]) -> Any:
    if len({option.checked(value) for value in values}) > 1:
        given = " and ".join(f'"{value}"' for value in values)
        raise InputError(f"{option.title} takes one value, and was given {given}. Leave only the one that you mean.")
    return values[0]


def _reads_cohort(option: Option) -> bool:
    return option.name in CohortOptions.declared()


def _add(group: Any, option: Option) -> None:
    shape: dict[str, Any] = {"help": option.help.replace("%", "%%")}
    if option.kind is bool:
        shape["action"] = "store_true"
    else:
        shape["type"] = option.kind if option.kind in (int, float) else str
        takes_one = option.name == "features"  # So that predict's model may follow it.
        shape["nargs"] = "+" if option.several and not takes_one else None
        shape["metavar"] = option.metavar
        shape["choices"] = option.choices
    if option.positional:
        group.add_argument(
            option.name, **shape | ({} if option.default is REQUIRED else {"nargs": "*" if option.several else "?"})
        )
    else:
        shape.setdefault("action", "extend" if shape.get("nargs") else "append")
        group.add_argument(flag(option.name), required=option.default is REQUIRED, **shape)

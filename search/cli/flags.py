"""A command's flags, made from its declared options."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from search.command_text import command, flag, spell_as_modules
from search.redaction import redacted
from search.study.declaration import REQUIRED, Option, Options
from search.study.options import CohortOptions


class Parser(argparse.ArgumentParser):
    """``words`` are those after ``raamil VERB``, or ``None`` under ``python -m search.VERB``."""

    def __init__(self, verb: str, description: str | None, options: type[Options], words: Sequence[str] | None) -> None:
        if words is None:
            spell_as_modules()
        # No abbreviations: a script that used one would break when a similar flag was added.
        super().__init__(prog=command(verb), description=description, allow_abbrev=False)
        self._words = words
        rest = dict(options.declared())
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
        return vars(self.parse_intermixed_args(self._words))

    def error(self, message: str) -> NoReturn:
        super().error(redacted(message))


def _reads_cohort(option: Option) -> bool:
    return option.name in CohortOptions.declared()


def _add(group: Any, option: Option) -> None:
    shape: dict[str, Any] = {"help": option.help.replace("%", "%%")}
    if option.kind is bool:
        shape["action"] = "store_true"
    else:
        shape["type"] = option.kind if option.kind in (int, float) else str
        shape["nargs"] = "+" if option.several else None
        shape["metavar"] = option.metavar
        shape["choices"] = option.choices
    if option.positional:
        group.add_argument(option.name, **shape | ({} if option.default is REQUIRED else {"nargs": "?"}))
    else:
        group.add_argument(flag(option.name), required=option.default is REQUIRED, **shape)

"""Matching a table's ids to names on disk, and finding ids in names with ``--id-pattern``."""

import math
import re
import time
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal
from functools import lru_cache
from pathlib import Path

import regex

from raamil.cohort.patients import Reading
from raamil.errors import InputError
from raamil.sources.kinds import suffixes

MAX_PATTERN_SECONDS = 2
MAX_PATTERN_REPEATS = 100_000
_SECONDS_A_NAME = 0.001
"""What each name adds to the time that a pattern may take in all."""
SUFFIXES = suffixes(pixels=True) | suffixes(pixels=False)


def name_of(path: Path) -> str:
    """A file's name as a table would spell it: macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", path.name.encode(errors="backslashreplace").decode())


def without_suffix(name: str) -> str:
    """Only a specimen's suffix is taken off: slides' names hold dots."""
    stem, dot, suffix = name.rpartition(".")
    return without_suffix(stem.removesuffix(".ome")) if stem and dot + suffix.lower() in SUFFIXES else name


def stem_of(path: Path) -> str:
    return without_suffix(name_of(path))


@lru_cache(maxsize=2**16)
def loosely(name: str) -> str:
    """A name without its case, spacing, suffix, or the way in which a number is written."""
    text = without_suffix(" ".join(name.split())).casefold()
    if re.fullmatch(r"[1-9](\.[0-9]+)?e\+?[0-9][0-9]?", text):  # As R writes a round number.
        text = f"{Decimal(text):f}"
    number = re.fullmatch(r"'?([0-9]+)(?:[.,]0+)?", text)
    return (number[1].lstrip("0") or "0") if number else text


class NameMatcher:
    """Allows for what spreadsheets and typists do to an id. A name that is ``taken`` fits only its own spelling."""

    def __init__(self, names: Iterable[str], taken: Iterable[str] = ()) -> None:
        self._names = set(names)
        self._alike = defaultdict(list)
        for name in sorted(self._names.difference(taken)):
            self._alike[loosely(name)].append(name)

    def fits(self, text: str) -> list[str]:
        """The name itself, or else every name that it may have been made from."""
        for name in (text, without_suffix(text)):
            if name in self._names:
                return [name]
        return self._alike.get(loosely(text), [])


class IdPattern:
    """``--id-pattern``: the id is the group named ``patient``, else the first group, else the whole match."""

    def __init__(self, pattern: str, inherited: bool = False) -> None:
        self.flag = f"the study's --id-pattern '{pattern}'" if inherited else f"--id-pattern '{pattern}'"
        counts = (max(int(count), 1) for count in re.findall(r"\{(\d{1,12})", pattern))
        if math.prod(counts) >= MAX_PATTERN_REPEATS:  # The compiler writes each of them out.
            raise InputError(f"{self.flag} asks for more repeats than any name has characters. Use + for them.")
        try:
            self._regex = regex.compile(pattern)
        except (regex.error, RecursionError, ValueError, KeyError, OverflowError) as error:
            raise InputError(f"{self.flag} is not a regular expression ({error}).") from None
        named = [name for name in ("patient", "patient_id", "id") if name in self._regex.groupindex]
        self._group = named[0] if named else min(self._regex.groups, 1)
        self._seconds_left = float(MAX_PATTERN_SECONDS)

    @classmethod
    def of(cls, reading: Reading) -> "IdPattern | None":
        return cls(reading.id_pattern, "id_pattern" in reading.inherited) if reading.id_pattern else None

    def id_in(self, *names: str) -> str:
        """The id in the first of ``names`` that holds one. It is empty if none does."""
        for name in names:
            started = time.thread_time()
            try:
                match = self._regex.search(name, timeout=max(self._seconds_left, _SECONDS_A_NAME))
            except TimeoutError:
                fix = "Take out the repeat within a repeat, as in (\\w+)+."
                raise InputError(f'{self.flag} takes too long on "{name}". {fix}') from None
            self._seconds_left += _SECONDS_A_NAME - (time.thread_time() - started)
            if match and match[self._group]:
                return match[self._group]
        return ""

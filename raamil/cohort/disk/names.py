"""Grouping a tree's files under the names that a table or ``--id-pattern`` gives them."""

import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from pathlib import Path

import regex

from raamil.cohort.disk.tree import Folder, name_of, stands_alone, stem_of, without_suffix
from raamil.cohort.findings import Finding
from raamil.cohort.patients import Reading
from raamil.errors import InputError

MAX_PATTERN_SECONDS = 2
MAX_PATTERN_REPEATS = 100_000
_SECONDS_A_NAME = 0.001
"""What each name adds to the time that a pattern may take in all."""

Groups = dict[str, list[Path]]
Unit = tuple[str, Folder | Path]
"""A folder or a file, and the name that it goes by."""


class NameMatcher:
    """Matches a table's ids to names on disk, allowing for what spreadsheets and typists do to them."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = set(names)
        self._alike = defaultdict(list)
        for name in sorted(self._names):
            self._alike[loosely(name)].append(name)

    def fits(self, text: str) -> list[str]:
        """The name itself, or else every name that it may have been made from."""
        for name in (text, without_suffix(text)):
            if name in self._names:
                return [name]
        return self._alike.get(loosely(text), [])


def loosely(name: str) -> str:
    """A name without its case, spacing, suffix, or the way in which a number is written."""
    text = without_suffix(" ".join(name.split())).casefold()
    if re.fullmatch(r"[1-9](\.[0-9]+)?e\+[0-9][0-9]?", text):  # As R writes a round number.
        text = f"{Decimal(text):f}"
    number = re.fullmatch(r"'?([0-9]+)(?:[.,]0+)?", text)
    return (number[1].lstrip("0") or "0") if number else text


@dataclass(frozen=True)
class Level:
    """The folders and files at one depth of a tree, as a column of ids may name them."""

    depth: int
    units: list[Unit]
    wanted: Collection[str] = frozenset()
    """The column's ids, spelled ``loosely``."""

    @cached_property
    def named(self) -> list[Unit]:
        return [(name, place) for name, place in self.units if loosely(name) in self.wanted]

    @property
    def fit(self) -> float:
        """How many ids are found, discounted where each is found many times, as ``1.png`` is in every folder."""
        found = {name for name, _ in self.named}
        return len(found) ** 2 / len(self.named) if found else 0

    @property
    def names_slides(self) -> bool:
        return any(isinstance(place, Path) and stands_alone(place) for _, place in self.named)

    @cached_property
    def groups(self) -> Groups:
        """A picture that no id names is no group: it is one field of somebody's."""
        groups: Groups = defaultdict(list)
        for name, place in self.units:
            if isinstance(place, Folder):
                groups[name] += place.all_files
            elif loosely(name) in self.wanted or stands_alone(place):
                groups[name].append(place)
        return dict(groups)

    def scattered(self) -> list[str]:
        """The ids that were found in more than one folder."""
        parents = defaultdict(set)
        for name, place in self.named:
            parents[name].add((place.path if isinstance(place, Folder) else place).parent)
        return [name for name, found in parents.items() if len(found) > 1]


def units_in(folder: Folder) -> list[Unit]:
    return [*((inner.name, inner) for inner in folder.folders), *((stem_of(file), file) for file in folder.files)]


def by_folder(folder: Folder) -> Groups:
    """Each folder, slide and feature file that lies directly in ``folder``."""
    return Level(0, units_in(folder)).groups


def best_level(root: Folder, ids: Iterable[str]) -> Level:
    """Where in the tree a column's ids are: at the depth that fits them best, or each at its own."""
    wanted = {loosely(text) for text in ids if text}
    if not wanted:
        return Level(0, units_in(root))
    levels = [
        Level(depth, [unit for folder in folders for unit in units_in(folder)], wanted)
        for depth, folders in enumerate(root.levels())
    ]
    levels.append(Level(len(levels), list(_topmost(root, wanted)), wanted))
    return max(levels, key=lambda level: level.fit)


def _topmost(folder: Folder, wanted: Collection[str]) -> Iterator[Unit]:
    for name, place in units_in(folder):
        if isinstance(place, Folder) and loosely(name) not in wanted:
            yield from _topmost(place, wanted)
        else:
            yield name, place


class IdPattern:
    """``--id-pattern``: the id is the group named ``patient``, else the first group, else the whole match."""

    def __init__(self, pattern: str, inherited: bool = False) -> None:
        self._inherited = inherited
        self._flag = f"the study's --id-pattern '{pattern}'" if inherited else f"--id-pattern '{pattern}'"
        repeats = 1
        for count in re.findall(r"\{(\d{1,12})", pattern):  # The compiler writes each of them out.
            repeats = min(repeats * max(int(count), 1), MAX_PATTERN_REPEATS)
        if repeats >= MAX_PATTERN_REPEATS:
            raise InputError(f"{self._flag} asks for more repeats than any name has characters. Use + for them.")
        try:
            self._regex = regex.compile(pattern)
        except (regex.error, RecursionError, ValueError, KeyError, OverflowError) as error:
            raise InputError(f"{self._flag} is not a regular expression ({error}).") from None
        named = [name for name in ("patient", "patient_id", "id") if name in self._regex.groupindex]
        self._group = named[0] if named else min(self._regex.groups, 1)
        self._seconds_left = float(MAX_PATTERN_SECONDS)

    @classmethod
    def of(cls, reading: Reading) -> "IdPattern | None":
        return cls(reading.id_pattern, "id_pattern" in reading.inherited) if reading.id_pattern else None

    def id_in(self, *names: str) -> str | None:
        """The id in the first of ``names`` that holds one."""
        for name in names:
            started = time.thread_time()
            try:
                match = self._regex.search(name, timeout=MAX_PATTERN_SECONDS)
            except TimeoutError:
                self._seconds_left = 0
            self._seconds_left -= time.thread_time() - started - _SECONDS_A_NAME
            if self._seconds_left <= _SECONDS_A_NAME:
                raise InputError(
                    f'{self._flag} takes too long on "{name}". Take out the repeat within a repeat, as in (\\w+)+.'
                )
            if match and match[self._group]:
                return match[self._group]
        return None

    def groups(self, root: Folder) -> tuple[Groups, list[Finding]]:
        """Files by the id in their own name, or else in a folder's above them; and the error, if some have none."""
        groups: Groups = defaultdict(list)
        unmatched = []
        for path in root.all_files:
            folders = [name_of(Path(part)) for part in path.parent.relative_to(root.path).parts]
            name = name_of(path)
            patient = self.id_in(name, Path(name).stem, *folders, "/".join([*folders, name]))
            if patient:
                groups[patient].append(path)
            else:
                unmatched.append(path.name)
        fix = "Change the pattern, or move those files away."
        if self._inherited:
            fix = "Give a pattern that fits these files, or --id-pattern '' for none."
        fault = Finding("no id", f"{root.path}: {self._flag} finds no patient in these files", fix, paths=unmatched)
        return dict(groups), [fault] if unmatched else []

"""Finding the file or folder that a table's path means, even if it was written on another computer."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path, PureWindowsPath

from raamil.cohort.disk.companions import own_output
from raamil.cohort.disk.tree import FEATURES, Folder, Scanner, entries, stands_alone, stem_of, without_suffix
from raamil.images.foreign_formats import foreign_format


class PathFinder:
    def __init__(self, scanner: Scanner, root: Folder, bases: Sequence[Path], patients: Collection[str]) -> None:
        self.root = root
        self._scanner, self._patients = scanner, patients
        self._bases = list(dict.fromkeys(map(str, bases)))
        self._own_output: dict[Path, set[Path]] = {}

    def find(self, text: str, *owners: str) -> Path | None:
        """``owners`` are folders below the root to look in first."""
        written = PureWindowsPath(text)  # It takes both kinds of slash.
        tails = [written.as_posix()]
        if written.anchor:  # The cohort may have moved since: try ever shorter ends of the path.
            tails += ["/".join(written.parts[start:]) for start in range(1, len(written.parts))]
        bases = [f"{self.root.path}/{owner}" for owner in owners if owner] + self._bases
        for tail in tails:
            for base in bases:
                if place := self.at(os.path.join(base, tail)):  # noqa: PTH118  (a table can have 100,000s of paths)
                    return place
        return self._by_name_alone(written, owners)

    def at(self, path: str) -> Path | None:
        """What is at ``path``, or the one file that differs from it only in case, accents' storage or a suffix."""
        if os.path.exists(path):  # noqa: PTH110  (Path.exists raises on too long a name)
            place = Path(path)
            if not self._scanner.features or place.is_dir() or place.suffix.lower() in FEATURES:
                return place
        alike = self._by_loose_path.get(_loose(path), set())
        return next(iter(alike)) if len(alike) == 1 else None

    def files_at(self, place: Path) -> list[Path]:
        if place.is_dir() and not foreign_format(place):
            mirax = place.with_name(f"{place.name}.mrxs") if place.name else place
            return [mirax] if mirax.is_file() and not self._scanner.features else self._scanner.scan(place).all_files
        if place.parent not in self._own_output:
            self._own_output[place.parent] = own_output(entries(place.parent))
        return [] if place in self._own_output[place.parent] else [place]

    def _by_name_alone(self, written: PureWindowsPath, owners: Sequence[str]) -> Path | None:
        """The only file of this name, in no other patient's folder. A slide's name is enough, whatever its path was."""
        found = self._by_stem.get(without_suffix(written.name).casefold(), [])
        if len(found) != 1:
            return None
        folders = found[0].relative_to(self.root.path).parts[:-1]
        if any(name in self._patients and name not in owners for name in folders):
            return None
        same_name = written.name.casefold() in (found[0].name.casefold(), found[0].stem.casefold())
        return found[0] if (len(written.parts) == 1 and same_name) or stands_alone(found[0]) else None

    @cached_property
    def _by_loose_path(self) -> dict[str, set[Path]]:
        found = defaultdict(set)
        for path in self.root.all_files:
            for form in (path, path.with_suffix("")):
                found[_loose(form)].add(path)
        for folder in {path.parent for path in self.root.all_files}:
            found.setdefault(_loose(folder), {folder})
        return found

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for path in self.root.all_files:
            found[stem_of(path).casefold()].append(path)
        return found


def _loose(path: Path | str) -> str:
    return unicodedata.normalize("NFC", os.path.normpath(path)).casefold()

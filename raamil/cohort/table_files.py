"""Finding the files that a table's cells name: by a patient's or a slide's name, or by a path."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path, PureWindowsPath

from raamil.cohort.ids import loosely, stem_of, without_suffix
from raamil.cohort.label_table import Line
from raamil.cohort.listing import File, Listing
from raamil.images.foreign_formats import is_zarr
from raamil.sources.kinds import suffixes

_PROBED_LINES = 200


def named_by(files: Sequence[File], ids: Iterable[str]) -> dict[str, list[File]]:
    """The files under each name that is one of the ids, at the depth that fits them best, or each at any depth.

    A depth counts for less where each id is found many times, as ``1.png`` is in every folder.
    """
    wanted = {loosely(text) for text in ids if text}
    by_depth: dict[float, dict[tuple[str, ...], list[File]]] = defaultdict(lambda: defaultdict(list))
    for file in files if wanted else ():
        names = (*file.folders, stem_of(file.path))
        depths = [depth for depth, name in enumerate(names) if loosely(name) in wanted]
        for depth in depths:
            by_depth[depth][names[: depth + 1]].append(file)
        if depths:
            by_depth[float("inf")][names[: depths[0] + 1]].append(file)
    candidates = [by_depth[depth] for depth in sorted(by_depth)]
    best = max(candidates, key=lambda places: len({names[-1] for names in places}) ** 2 / len(places), default={})
    groups: dict[str, list[File]] = defaultdict(list)
    for names, inside in best.items():
        groups[names[-1]] += inside
    return dict(groups)


class PathFinder:
    """Finds what a table's paths mean, even if they were written on another computer."""

    def __init__(self, listing: Listing, bases: Sequence[Path], lines: Sequence[Line]) -> None:
        self._listing = listing
        self._bases = list(dict.fromkeys(map(str, bases)))
        self._patients = {line.patient for line in lines}
        lines = [line for line in lines if line.path]
        probed = lines[:: max(len(lines) // _PROBED_LINES, 1)]
        # If the cohort has moved, all paths have lost the same start. Where only some lead nowhere, a file of the
        # same name is somebody else's.
        cuts = range(max((len(PureWindowsPath(line.path).parts) for line in probed), default=0))
        self.cut = next((cut for cut in cuts if any(self._place(line, cut) for line in probed)), None)

    def files(self, line: Line) -> dict[Path, bool]:
        """The row's files, and for each whether the row names that very file and not its folder."""
        place = self._place(line, self.cut or 0)
        if place is None or (place in self._listing.aside and place.suffix == ".png"):
            return {}
        if not place.is_dir() or is_zarr(place):
            return {place: True}
        return {file.path: False for file in Listing.of(place, self._listing.features).files}

    def _place(self, line: Line, cut: int) -> Path | None:
        parts = PureWindowsPath(line.path).parts[cut:]  # It takes both kinds of slash.
        if not parts:
            return None
        tail = PureWindowsPath(*parts).as_posix()
        for base in [*(f"{self._listing.root}/{name}" for name in (line.patient, line.slide) if name), *self._bases]:
            for path in (os.path.join(base, tail + ending) for ending in (".mrxs", "")):  # noqa: PTH118
                if os.path.exists(path) and self._is_of_our_kind(Path(path)):  # noqa: PTH110  (Path's may raise)
                    return Path(os.path.normpath(path) if ".." in parts else path)
        ending = (without_suffix(tail) if self._listing.features else tail).casefold()
        if len(alike := self._by_ending.get(ending, ())) != 1:
            return None
        (place,) = alike
        unnamed_folders = set(place.relative_to(self._listing.root).parts[: -len(parts)])
        return place if self._patients.isdisjoint(unnamed_folders - {line.patient}) else None

    def _is_of_our_kind(self, path: Path) -> bool:
        """A table of slides may go with their features, which are then found by the slides' names."""
        return not self._listing.features or path.is_dir() or path.suffix.lower() in suffixes(pixels=False)

    @cached_property
    def _by_ending(self) -> dict[str, set[Path]]:
        """Each file and folder by every ending of its path, in any case, and with or without its suffix."""
        found = defaultdict(set)
        for path in {path for file in self._listing.files for path in (file.path, file.path.parent)}:
            parts = unicodedata.normalize("NFC", path.as_posix()).casefold().split("/")
            for ending in ("/".join(parts[start:]) for start in range(len(parts))):
                found[ending].add(path)
                found[without_suffix(ending)].add(path)
        return found

"""The layouts that have a label table: with paths, with folders' or slides' names, or with STAMP's second table."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PureWindowsPath

from raamil.cohort.findings import Finding, Kind
from raamil.cohort.ids import IdPattern, NameMatcher, loosely, stem_of, without_suffix
from raamil.cohort.label_table import LabelTable, Line, read_label_table
from raamil.cohort.listing import File, Listing
from raamil.cohort.manifest import Manifest, Row
from raamil.cohort.patients import SEVERAL, Reading
from raamil.cohort.table_search import tables_in
from raamil.errors import InputError, listed
from raamil.images.foreign_formats import is_zarr
from raamil.sources.kinds import suffixes
from raamil.tables.values import class_key, says_missing

_PROBED_LINES = 200
_TOTALS = {"total", "totals", "grand total", "sum", "count"}
_IF_NOT_FOUND = (
    "Add them, or remove the row. If another column names the files, call it path or give it as --id-column. If the "
    "id is only a part of their names, give --id-pattern."
)


def from_table(reading: Reading, table: LabelTable, listing: Listing, files: Sequence[File]) -> Manifest:
    """Rows for the files that the table names. Under ``--id-pattern``, ``files`` have their ids for folders."""
    pattern = IdPattern.of(reading)
    if not any(line.slide or line.path for line in table.lines):
        table = _with_slides(reading, table, files)
    errors, warnings = list(table.errors), list(table.warnings)
    for line in table.lines:
        if not line.patient and (line.label or line.slide or line.path):
            errors.append(_fault(line, "the patient id is blank", "Fill it in, or remove the row."))
    lines = [line for line in table.lines if line.patient]
    if lines and lines[-1].patient.casefold().strip(":") in _TOTALS and not _named_by(files, [lines[-1].patient]):
        warnings.append(Finding(Kind.NOTE, f"{lines.pop().where} was taken for a row of totals, and passed over"))
    finder = _PathFinder(listing, [reading.data, listing.root, table.path.parent], lines)
    has_paths = finder.cut is not None or any(without_suffix(line.path) != line.path for line in lines)
    if pattern:  # The table's ids may be slides' or files' names too.
        known = {loosely(name) for file in files for name in file.folders} if files is not listing.files else set()
        ids = {line.patient: "" if loosely(line.patient) in known else pattern.id_in(line.patient) for line in lines}
        if not (has_paths and len(set(ids.values())) == len(ids)):
            lines = [_of_patient(line, ids[line.patient], by_slide=not known) for line in lines]
    joined = _by_paths(lines, finder, listing) if has_paths else _by_names(lines, files, listing)
    by = {role: f'the column "{headers[0]}" of {table.path.name}' for role, headers in table.roles.items()}
    by["patient"] += ", with --id-pattern" if pattern else ""
    rows = list(_one_for_each_file(joined.rows))
    manifest = Manifest(rows, errors, warnings, table.path, patients_by=by["patient"], labels_by=by.get("label", ""))
    return manifest.noting(*joined.warnings, errors=joined.errors)


def _of_patient(line: Line, patient: str, by_slide: bool) -> Line:
    return replace(line, patient=patient, slide=line.slide or line.patient * by_slide) if patient else line


def _with_slides(reading: Reading, table: LabelTable, files: Sequence[File]) -> LabelTable:
    """Where the patients' ids name nothing on disk, a second column of ids may, or STAMP's second table."""
    patients = {line.patient for line in table.lines}
    if _named_by(files, patients):
        return table
    for header in table.roles["patient"][1:]:
        lines = [replace(line, slide=line.columns.get(header, "")) for line in table.lines]
        if len(_named_by(files, (line.slide for line in lines))) > len(patients) / 2:
            return replace(table, lines=lines)
    found = []
    for path in tables_in(table.path.parent, reading.data):
        with suppress(InputError):
            other = read_label_table(path, replace(reading, label_column=None), need_labels=False)
            if any((line.path or line.slide) and line.patient in patients for line in other.lines):
                found.append(other)
    if len(found) > 1:
        names = listed(other.path for other in found)
        raise InputError(f"Several tables give the slides of {table.path}'s patients: {names}. Move all but one away.")
    if not found:
        return table
    (other,) = found
    slides = defaultdict(list)
    for line in other.lines:
        slides[line.patient].append(line)
    errors = [*table.errors, *other.errors]
    if absent := sorted(patients - slides.keys() - {""}):
        cause = f"{other.path} gives no slide for these patients of {table.path.name}"
        errors.append(Finding(Kind.LAYOUT, cause, "Add their slides to it, or remove their rows.", absent))
    lines = [
        replace(line, slide=slide.slide, path=slide.path, columns=slide.columns | line.columns)
        for line in table.lines
        for slide in (slides[line.patient] if line.patient else [line])
    ]
    note = Finding(Kind.NOTE, f"The slides of {table.path}'s patients were read from {other.path}")
    return replace(table, lines=lines, errors=errors, warnings=[*table.warnings, note])


class _PathFinder:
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
        if len(alike := self._by_ending.get(ending, set())) != 1:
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


def _by_paths(lines: Sequence[Line], finder: _PathFinder, listing: Listing) -> Manifest:
    rows, errors = [], []
    with_path = {line.patient for line in lines if line.path}
    for line in lines:
        paths = finder.files(line)
        rows += [_row(path, line.patient, line, named) for path, named in paths.items()]
        if not paths and (line.path or line.patient not in with_path):
            errors.append(_fault(line, f'"{line.path}" is not in {listing.root}', "Correct it, or remove the row."))
    return Manifest(rows, errors)


def _named_by(files: Sequence[File], ids: Iterable[str]) -> dict[str, list[File]]:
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


def _by_names(lines: Sequence[Line], files: Sequence[File], listing: Listing) -> Manifest:
    """Each row has its slide's files. Where the slides' names are not on disk, it has all of its patient's."""
    patients = _named_by(files, (line.patient for line in lines))
    slides = _named_by(files, (line.slide for line in lines))
    inside = {name: _slides_in(group, name) for name, group in patients.items()}
    are_inside = any(loosely(line.slide) in inside.get(line.patient, ()) for line in lines)
    by_slide = not are_inside and len(slides) > len(patients)
    groups = slides if by_slide else patients
    differ = any(loosely(line.slide) != loosely(line.patient) for line in lines if line.slide)
    if differ and patients and slides == patients:
        raise InputError(f"The names in {listing.root} fit both the patient and the slide column. Remove one of those.")
    texts = [line.slide if by_slide else line.patient for line in lines]
    matcher = NameMatcher(groups, taken=texts)
    rows, errors, respelled = [], [], set[str]()
    for line, text in zip(lines, texts, strict=True):
        fits = matcher.fits(text)
        found = groups[fits[0]] if len(fits) == 1 else []
        if found and are_inside:
            found = inside[fits[0]].get(loosely(line.slide), [])
        rows += [_row(file.path, line.patient if by_slide else fits[0], line) for file in found]
        if len(fits) > 1:
            cause = f'"{text}" could be any of {listed(fits)} in {listing.root}'
            errors.append(_fault(line, cause, "Format the column as text, and write the id in full."))
        elif not found:
            slide = f'slide "{line.slide}" of ' if by_slide or are_inside else ""
            cause = f'{slide}patient "{line.patient}" has no {listing.plural} in {listing.root}'
            errors.append(_fault(line, cause, _IF_NOT_FOUND))
        elif without_suffix(fits[0]) != without_suffix(text):
            respelled.add(f'"{text}" as "{fits[0]}"')
    scattered = [name for name, group in groups.items() if len({_above(file, name) for file in group}) > 1]
    notes = {"ids were read as the one name on disk that fits": sorted(respelled)}
    notes["these were each found in several folders, and pooled"] = scattered
    warnings = [Finding(Kind.NOTE, f"{listing.root}: {cause}", "", names) for cause, names in notes.items() if names]
    return Manifest(rows, errors, warnings)


def _row(path: Path, patient: str, line: Line, named: bool = False) -> Row:
    return Row(path, patient, line.label, columns=line.columns, named=named, where=line.where)


def _fault(line: Line, cause: str, fix: str) -> Finding:
    return Finding(Kind.LAYOUT, f"{line.where}: {cause}", fix, owner=line.patient)


def _slides_in(files: Sequence[File], patient: str) -> dict[str, list[File]]:
    """A patient's files, by the name of each folder and whole slide within the patient's folder."""
    slides = defaultdict(list)
    for file in (file for file in files if patient in file.folders):
        below = file.folders[file.folders.index(patient) + 1 :]
        for name in {*below, *([stem_of(file.path)] if not below and file.stands_alone else [])} - {patient}:
            slides[loosely(name)].append(file)
    return slides


def _above(file: File, name: str) -> tuple[str, ...]:
    return file.folders[: file.folders.index(name)] if name in file.folders else file.folders


def _one_for_each_file(rows: Sequence[Row]) -> Iterator[Row]:
    """A further row, as of a repeating form, need not repeat the diagnosis. One that contradicts it stays a row."""
    of_file = defaultdict(list)
    for row in rows:
        of_file[row.patient_id, row.path].append(row)
    for alike in of_file.values():
        columns = {header: _one_value(alike, header) for header in alike[0].columns if len(alike) > 1}
        diagnosed = {class_key(row.label): row for row in reversed(alike) if not says_missing(row.label)}
        for row in diagnosed.values() or [max(alike, key=lambda row: row.label)]:
            yield replace(row, columns=columns) if columns else row


def _one_value(rows: Sequence[Row], header: str) -> str:
    texts = [row.columns.get(header, "") for row in rows]
    given = {class_key(text): text for text in texts if not says_missing(text)}
    return SEVERAL if len(given) > 1 else next(iter(given.values()), "")

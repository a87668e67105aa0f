"""The layouts that have a label table: with paths, with folders' or slides' names, or with STAMP's second table."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from raamil.cohort.findings import Finding, Kind
from raamil.cohort.ids import IdPattern, NameMatcher, loosely, stem_of, without_suffix
from raamil.cohort.label_table import LabelTable, Line, read_label_table
from raamil.cohort.listing import File, Listing
from raamil.cohort.manifest import Manifest, Row
from raamil.cohort.patients import SEVERAL, Reading
from raamil.cohort.table_files import PathFinder, named_by
from raamil.cohort.table_search import tables_in
from raamil.errors import InputError, listed
from raamil.tables.values import class_key, says_missing

MAX_MISSING_PATHS = 20_000
"""Each is sought in several places, so the search ends here."""
_TOTALS = {"total", "totals", "grand total", "sum", "count"}
_MOST_COLUMNS = 100


def from_table(
    reading: Reading, table: LabelTable, listing: Listing, files: Sequence[File], need_labels: bool
) -> Manifest:
    """Rows for the files that the table names. Under ``--id-pattern``, ``files`` have their ids for folders."""
    pattern = IdPattern.of(reading)
    table = _naming_the_files(reading, table, files, need_labels)
    join = _Join(table, listing, need_labels)
    lines = join.usable_lines(files)
    finder = PathFinder(listing, [reading.data, listing.root, table.path.parent], lines)
    has_paths = finder.finds_any or any(without_suffix(line.path) != line.path for line in lines)
    if pattern:  # The table's ids may be slides' or files' names too.
        known = {loosely(name) for file in files for name in file.folders} if files is not listing.files else set()
        ids = {line.patient: "" if loosely(line.patient) in known else pattern.id_in(line.patient) for line in lines}
        if not (has_paths and len(set(ids.values())) == len(ids)):
            lines = [_of_patient(line, ids[line.patient], by_slide=not known) for line in lines]
    if has_paths:
        join.by_paths(lines, finder)
    else:
        join.by_names(lines, files)
    by = {role: f'the column "{headers[0]}" of {table.path.name}' for role, headers in table.roles.items()}
    patients_by = by["patient"] + (", with --id-pattern" if pattern else "")
    rows = list(join.rows())
    manifest = Manifest(rows, join.errors, join.warnings, table.path)
    return replace(manifest, patients_by=patients_by, labels_by=by.get("label", ""))


def _of_patient(line: Line, patient: str, by_slide: bool) -> Line:
    return replace(line, patient=patient, slide=line.slide or line.patient * by_slide) if patient else line


def _naming_the_files(reading: Reading, table: LabelTable, files: Sequence[File], need_labels: bool) -> LabelTable:
    """Where the table's ids name nothing on disk: the table by another column that does, or with a table of slides."""
    if any(line.slide or line.path for line in table.lines) or named_by(files, (line.patient for line in table.lines)):
        return table
    patients = {line.patient for line in table.lines}
    fitting = []
    for header in list(table.lines[0].columns if table.lines else ())[:_MOST_COLUMNS]:
        names = {line.columns[header].replace("\\", "/").rpartition("/")[2] for line in table.lines} - {""}
        # Bare numbers fit by chance, as an age or a row's number does.
        may_name = header in table.roles["patient"] or not all(map(str.isdigit, names))
        if may_name and len(names) >= 0.8 * len(patients) and len(named_by(files, names)) >= 0.8 * len(names):
            fitting.append((header, len(names)))
    if len(fitting) != 1:
        return _with_slide_table(reading, table)
    ((header, count),) = fitting
    if header in table.roles["patient"] and count <= len(patients):  # The GDC's case_id is a UUID, and not a barcode.
        return read_label_table(table.path, replace(reading, id_column=header), need_labels=need_labels)
    if any(without_suffix(text) != text or "/" in text for text in (line.columns[header] for line in table.lines)):
        return replace(table, lines=[replace(line, path=line.columns[header]) for line in table.lines])
    return replace(table, lines=[replace(line, slide=line.columns[header]) for line in table.lines])


def _with_slide_table(reading: Reading, table: LabelTable) -> LabelTable:
    """STAMP has a table of patients, and a second one of their slides."""
    patients = {line.patient for line in table.lines}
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


class _Join:
    """Gathers each file's rows of the table."""

    def __init__(self, table: LabelTable, listing: Listing, need_labels: bool) -> None:
        self._table = table
        self._listing = listing
        self._need_labels = need_labels
        self._lines: dict[str, list[Line]] = defaultdict(list)
        self._claims: dict[tuple[str, Path], list[Line]] = defaultdict(list)
        self._named: set[Path] = set()
        self.errors = list(table.errors)
        self.warnings = list(table.warnings)

    def usable_lines(self, files: Sequence[File]) -> list[Line]:
        lines = [line for line in self._table.lines if line.patient]
        for line in self._table.lines:
            if not line.patient and (line.label or line.slide or line.path):
                self._error("", f"{self._table.at(line)}: the patient id is blank", "Fill it in, or remove the row.")
        if lines and lines[-1].patient.casefold().strip(":") in _TOTALS and not named_by(files, [lines[-1].patient]):
            cause = f"{self._table.at(lines.pop())} was taken for a row of totals, and passed over"
            self.warnings.append(Finding(Kind.NOTE, cause))
        return lines

    def by_paths(self, lines: Sequence[Line], finder: PathFinder) -> None:
        missing = 0
        for line in lines:
            place = finder.place(line)
            if place and (paths := finder.files_at(place)):
                self._named.add(place)
                self._claim(line.patient, line, paths)
            elif line.path or line.patient not in self._lines:
                cause = f'{self._table.at(line)}: "{line.path}" is not in {self._listing.root}'
                self._error(line.patient, cause, "Correct it, or remove the row.")
                missing += 1
            if missing > MAX_MISSING_PATHS:
                raise InputError(
                    f"{self._table.path}: over {MAX_MISSING_PATHS:,} of its paths are not in {self._listing.root}, "
                    f'such as "{line.path}". Correct them, or remove those rows.'
                )

    def by_names(self, lines: Sequence[Line], files: Sequence[File]) -> None:
        """Each row has its slide's files. Where the slides' names are not on disk, it has all of its patient's."""
        patients = named_by(files, (line.patient for line in lines))
        slides = named_by(files, (line.slide for line in lines))
        inside = {name: _slides_in(group, name) for name, group in patients.items()}
        are_inside = any(loosely(line.slide) in inside.get(line.patient, ()) for line in lines)
        column = "slide" if not are_inside and len(slides) > len(patients) else "patient"
        groups = slides if column == "slide" else patients
        differ = any(loosely(line.slide) != loosely(line.patient) for line in lines if line.slide)
        if differ and patients and slides == patients:
            cause = f"{self._table.path}: the names on disk fit both the patient and the slide column"
            self._error("", cause, "Remove the column that they do not stand for.")
        matcher, written = NameMatcher(groups), {getattr(line, column) for line in lines}
        respelled = {}
        for line in lines:
            text = getattr(line, column)
            # "7" beside "007" is another patient: a name that some row spells exactly is that row's.
            fits = [name for name in matcher.fits(text) if name == text or name not in written]
            found = groups[fits[0]] if len(fits) == 1 else []
            if found and are_inside:
                found = inside[fits[0]].get(loosely(line.slide), [])
            if not found:
                self._not_found(line, "slide" if are_inside else column, fits)
                continue
            self._claim(fits[0] if column == "patient" else line.patient, line, [file.path for file in found])
            if without_suffix(fits[0]) != without_suffix(text):
                respelled[text] = fits[0]
        if respelled:
            pairs = listed(f'"{text}" as "{name}"' for text, name in respelled.items())
            cause = f"{self._table.path}: ids were read as the one name on disk that fits: {pairs}"
            self.warnings.append(Finding(Kind.NOTE, cause))
        if scattered := [name for name, group in groups.items() if len({_above(file, name) for file in group}) > 1]:
            cause = f"{self._listing.root}: these were each found in several folders, and pooled"
            self.warnings.append(Finding(Kind.NOTE, cause, patients=scattered))

    def rows(self) -> Iterator[Row]:
        labels = {patient: self._label(patient, lines) for patient, lines in self._lines.items()}
        for (patient, path), lines in self._claims.items():
            # A further row, as of a repeating form, need not repeat the diagnosis. One that brings a file of its own
            # must, or that file would take a diagnosis which nobody gave it.
            if self._need_labels and not any(line.label for line in lines):
                cause = f'{self._table.at(*lines)}: patient "{patient}" has a blank label'
                error = Finding(Kind.UNUSABLE, cause, "Fill it in, or remove the row.", owner=patient)
                self.errors += [] if error in self.errors[-1:] else [error]
            diagnosed = any(not says_missing(line.label) for line in lines)
            label = labels[patient] if diagnosed else max(line.label for line in lines)
            columns = lines[0].columns
            if len(lines) > 1:
                columns = {header: _one_value(lines, header) for header in columns}
            yield Row(path, patient, label, columns=columns, named=path in self._named)

    def _label(self, patient: str, lines: Sequence[Line]) -> str:
        distinct = {class_key(line.label): line for line in reversed(lines) if not says_missing(line.label)}
        first = sorted(distinct.values(), key=lambda line: line.number)
        if len(first) > 1:
            both = " and ".join(line.label for line in first[:8])
            cause = f'{self._table.at(*first)}: patient "{patient}" is both {both}'
            self.errors.append(Finding(Kind.UNUSABLE, cause, "Keep one label for each patient.", owner=patient))
        return " ".join(first[0].label.split()) if len(first) == 1 else ""

    def _claim(self, patient: str, line: Line, paths: Sequence[Path]) -> None:
        self._lines[patient].append(line)
        for path in paths:
            self._claims[patient, Path(os.path.normpath(path)) if ".." in path.parts else path].append(line)

    def _not_found(self, line: Line, column: str, fits: list[str]) -> None:
        text = getattr(line, column)
        if len(fits) > 1:
            cause = f'{self._table.at(line)}: "{text}" could be any of {listed(fits)} in {self._listing.root}'
            self._error(line.patient, cause, "Format the column as text, and write the id in full.")
        else:
            what = "feature files" if self._listing.features else "images"
            whose = "" if column == "patient" else f' of patient "{line.patient}"'
            cause = f'{self._table.at(line)}: {column} "{text}"{whose} has no {what} in {self._listing.root}'
            self._error(line.patient, cause, "Add them, remove the row, or give an --id-pattern that fits.")

    def _error(self, patient: str, cause: str, fix: str) -> None:
        self.errors.append(Finding(Kind.LAYOUT, cause, fix, owner=patient))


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


def _one_value(lines: Sequence[Line], header: str) -> str:
    texts = [line.columns.get(header, "") for line in lines]
    given = {class_key(text): text for text in texts if not says_missing(text)}
    return SEVERAL if len(given) > 1 else next(iter(given.values()), "")

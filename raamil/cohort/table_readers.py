"""The layouts that have a label table: with paths, with folders' or slides' names, or with STAMP's second table."""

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
    if lines and lines[-1].patient.casefold().strip(":") in _TOTALS and not named_by(files, [lines[-1].patient]):
        warnings.append(Finding(Kind.NOTE, f"{lines.pop().where} was taken for a row of totals, and passed over"))
    finder = PathFinder(listing, [reading.data, listing.root, table.path.parent], lines)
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
    if named_by(files, patients):
        return table
    for header in table.roles["patient"][1:]:
        lines = [replace(line, slide=line.columns.get(header, "")) for line in table.lines]
        if len(named_by(files, (line.slide for line in lines))) > len(patients) / 2:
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


def _by_paths(lines: Sequence[Line], finder: PathFinder, listing: Listing) -> Manifest:
    rows, errors = [], []
    with_path = {line.patient for line in lines if line.path}
    for line in lines:
        paths = finder.files(line)
        rows += [_row(path, line.patient, line, named) for path, named in paths.items()]
        if not paths and (line.path or line.patient not in with_path):
            errors.append(_fault(line, f'"{line.path}" is not in {listing.root}', "Correct it, or remove the row."))
    return Manifest(rows, errors)


def _by_names(lines: Sequence[Line], files: Sequence[File], listing: Listing) -> Manifest:
    """Each row has its slide's files. Where the slides' names are not on disk, it has all of its patient's."""
    patients = named_by(files, (line.patient for line in lines))
    slides = named_by(files, (line.slide for line in lines))
    inside = {name: _slides_in(group, name) for name, group in patients.items()}
    are_inside = any(loosely(line.slide) in inside.get(line.patient, ()) for line in lines)
    by_slide = not are_inside and len(slides) > len(patients)
    groups = slides if by_slide else patients
    if (
        patients
        and slides == patients
        and any(loosely(line.slide) not in ("", loosely(line.patient)) for line in lines)
    ):
        raise InputError(f"The names in {listing.root} fit both the patient and the slide column. Remove one of those.")
    texts = [line.slide if by_slide else line.patient for line in lines]
    matcher = NameMatcher(groups, taken=texts)
    rows, errors, respelled = [], [], {}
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
            respelled[f'"{text}" as "{fits[0]}"'] = None
    scattered = [name for name, group in groups.items() if len({_above(file, name) for file in group}) > 1]
    notes = {"ids were read as the one name on disk that fits": list(respelled)}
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

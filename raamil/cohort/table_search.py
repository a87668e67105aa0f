"""Choosing a cohort's label table, and asking about the tables that were not used."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from raamil.cohort.findings import Finding, Kind
from raamil.cohort.ids import loosely, stem_of
from raamil.cohort.label_table import LabelTable, read_label_table
from raamil.cohort.listing import entries, first_bytes, image_root
from raamil.cohort.manifest import Manifest
from raamil.cohort.patients import SITE_HEADERS, Reading, side_named
from raamil.errors import InputError, listed
from raamil.tables.spreadsheets import FOREIGN_SUFFIXES, SUFFIXES, read_sheets
from raamil.tables.values import class_key, plain, says_missing, words_in

_ROWS_SEARCHED = 5000
_MOST_CLASSES = 12
_OUR_HEADERS = (b"patient_id,label,prediction", b"path,patient_id,person_id,label,", b"region,image,left,")
"""Predictions, a manifest and a table of regions are never taken for the truth unasked."""
_PLACES = {*SITE_HEADERS, "clinic", "lab", "laboratory", "source", "folder"}
_NO_DIAGNOSES = _PLACES | {
    "age", "sex", "gender", "race", "ethnicity", "smoker", "smoking", "scanner", "microscope", "camera", "stain",
    "batch", "date", "year", "operator", "magnification", "mpp", "width", "height", "size", "count", "split", "fold",
    "note", "notes", "comment", "comments", "consent", "quality", "qc", "x", "y", "use", "why",
    "prediction", "p", "calibrated", "agreement", "images", "trained", "coverage", "risk", "refer",
}  # fmt: skip


def tables_in(*folders: Path, with_ours: bool = False) -> list[Path]:
    distinct = {folder.resolve(): folder for folder in folders}.values()
    found = (path for folder in distinct for path in entries(folder))
    tables = (path for path in found if path.suffix.lower() in SUFFIXES or path.suffix.lower() in FOREIGN_SUFFIXES)
    return [path for path in tables if not path.exists() or (path.is_file() and (with_ours or not _is_ours(path)))]


def find_table(reading: Reading, *, need_labels: bool) -> LabelTable | None:
    """``--labels``, else a file named ``labels``, else the only table of labels."""
    if reading.labels is not None:
        return replace(read_label_table(reading.labels, reading, need_labels=need_labels), names_patients=True)
    files = tables_in(reading.data, image_root(reading.data))
    if named := [path for path in files if path.stem.lower() == "labels" and path.suffix.lower() != ".txt"]:
        named.sort(key=lambda path: (path.suffix.lower() in FOREIGN_SUFFIXES, path.suffix.lower() in (".ods", ".dta")))
        table = read_label_table(named[0], reading, need_labels=need_labels)
        for other in named[1:]:
            with suppress(InputError):
                table.pass_over(read_label_table(other, reading), other.name, "Choose one with --labels.")
        return replace(table, names_patients=True)
    tables = []
    for path in files:
        with suppress(InputError):
            tables.append(read_label_table(path, reading))
    if not tables and not need_labels and "label_column" in reading.inherited:
        # A table with only other labels than the study's still says whose each file is.
        other_labels = find_table(replace(reading, label_column=None, inherited=()), need_labels=False)
        return other_labels and read_label_table(other_labels.path, reading, need_labels=False)
    with_patients = [table for table in tables if table.names_patients]
    if len(with_patients) > 1 and need_labels:
        names = listed(table.path.name for table in with_patients)
        raise InputError(f"{reading.data} holds several label tables: {names}. Choose one with --labels.")
    tables = with_patients or tables
    return tables[0] if len(tables) == 1 else None


def first_rows(path: Path) -> list[list[list[str]]]:
    """Of each plausible reading of a table."""
    return [[cells for _, cells in islice(sheet.rows, _ROWS_SEARCHED)] for sheet in read_sheets(path)]


def unused_tables(reading: Reading, by_folders: Manifest) -> Iterator[Finding]:
    """Folders may be hospitals, so they are taken for classes only if no table beside them may hold the diagnoses."""
    classes = sorted({patient.label for patient in by_folders.patients})
    doubt = f"It may hold the diagnoses, so the folders {listed(classes)} were not taken for the classes"
    otherwise = "If the folders are the classes, move it out of the cohort's folder."
    beside = [path for path in entries(reading.data) if path.is_dir() and path.name not in classes]
    tables = tables_in(reading.data, *beside, with_ours=True)
    for path in set(entries(reading.data)).difference(tables, (row.path for row in by_folders.rows if not row.why)):
        if path.is_file() and path.name.partition(".")[0].lower() in ("labels", "diagnoses", "clinical"):
            cause = f"{path} is in a format that raamil does not read as a table. {doubt}"
            yield Finding(Kind.LAYOUT, cause, f"Save it as CSV. {otherwise}")
    for path in tables:
        try:
            rivals = [header for rows in first_rows(path) for header in _rival_columns(rows, by_folders)]
        except InputError as error:
            yield Finding(Kind.LAYOUT, f"{error} {doubt}", otherwise)
            continue
        if rivals:
            cause = f"{path} groups the patients otherwise than the folders, by {listed(rivals)}. {doubt}"
            yield Finding(Kind.LAYOUT, cause, f"To use it, give --labels, --id-column and --label-column. {otherwise}")


def _is_ours(path: Path) -> bool:
    """In any separator, since a spreadsheet may have saved it again."""
    start = first_bytes(path).removeprefix(b"\xef\xbb\xbf").replace(b";", b",").replace(b'"', b"")
    return start.startswith(_OUR_HEADERS) and plain(path.stem) != "labels"


def _rival_columns(rows: Sequence[list[str]], manifest: Manifest) -> list[str]:
    """The columns that look like classes, unless one of them bears the folders out."""
    named = {loosely(stem_of(path)): patient for patient in manifest.patients for path in patient.paths}
    named |= {loosely(patient.id): patient for patient in manifest.patients}
    width = max(map(len, rows), default=1)
    rows = [[*cells, *[""] * (width - len(cells))] for cells in rows]
    found = [{named[loosely(cells[n])].id for cells in rows if loosely(cells[n]) in named} for n in range(width)]
    ids = max(range(width), key=lambda column: len(found[column]))
    if len(found[ids]) < max(min(len(manifest.patients), len(rows)) / 2, 4):
        return []
    first = next(number for number, cells in enumerate(rows) if loosely(cells[ids]) in named)
    patients = [(named[loosely(cells[ids])], cells) for cells in rows if loosely(cells[ids]) in named]
    classes = {patient.label for patient in manifest.patients}
    rivals = []
    for column in sorted(set(range(width)) - {ids}):
        header = rows[first - 1][column] if first else ""
        given = {(p.id, p.label, class_key(cells[column])) for p, cells in patients if not says_missing(cells[column])}
        values = {value for _, _, value in given}
        if len({each[1:] for each in given}) == len(values) == len(classes) and _PLACES.isdisjoint(words_in(header)):
            return []
        one_each = len(given) == len({name for name, _, _ in given})
        like_classes = one_each and 2 <= len(values) <= min(_MOST_CLASSES, len(given) / 3)
        are_others = "ok" in values or all(map(side_named, values))  # The statuses of predictions, or a split.
        if like_classes and not are_others and _NO_DIAGNOSES.isdisjoint(words_in(header)):
            rivals.append(f'the column "{header}"' if header else f"column {column + 1}")
    return rivals

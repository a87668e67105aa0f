"""Folders are taken for classes only if no table beside them may hold the diagnoses. They could be hospitals."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from raamil.cohort.disk.names import loosely
from raamil.cohort.disk.tree import Folder, entries, stem_of
from raamil.cohort.findings import Finding
from raamil.cohort.patients import Cohort, Reading
from raamil.cohort.spellings import means_missing
from raamil.cohort.table_search import tables_in
from raamil.cohort.words import side_named, words_in
from raamil.errors import InputError, listed
from raamil.tables.categories import class_key
from raamil.tables.spreadsheets import SUFFIXES, read_sheets

_ROWS_SEARCHED = 5000
_MOST_CLASSES = 12
_BYTES_SEARCHED = 2**20
_ABOUT_LABELS = {"label", "labels", "diagnosis", "diagnoses", "clinical", "metadata"}
_IN_ALL_PREDICTIONS = {"patient_id", "label", "prediction", "agreement", "images", "trained_on"}
_IN_SOME_PREDICTIONS = {"status", "coverage", "covariate_notes", "risk", "refer"}
_PLACES = {"site", "centre", "center", "hospital", "clinic", "institution", "lab", "laboratory", "source", "folder"}
_COVARIATES = _PLACES | {
    "age", "sex", "gender", "race", "ethnicity", "smoker", "smoking", "scanner", "microscope", "camera", "stain",
    "batch", "date", "year", "operator", "magnification", "mpp", "width", "height", "size", "count", "split", "fold",
    "note", "notes", "comment", "comments", "consent", "quality", "qc", "x", "y",
}  # fmt: skip


def unexplained_tables(reading: Reading, root: Folder, by_folders: Cohort) -> Iterator[Finding]:
    doubt = f"It may hold the diagnoses, so the folders {listed(by_folders.classes)} were not taken for the classes"
    otherwise = "If the folders are the classes, move it out of the cohort's folder."
    with_specimens = {root.path, *(folder.path for folder in root.folders if folder.all_files)}
    beside = [path for path in entries(reading.data) if path.is_dir() and path not in with_specimens]
    tables = tables_in(reading.data, root.path, *beside)
    for path in sorted(set(entries(reading.data)).difference(tables, root.files)):
        if path.is_file() and _ABOUT_LABELS.intersection(words_in(path.stem)) and _may_name(path, by_folders):
            cause = f"{path} is in a format that raamil does not read as a table. {doubt}"
            yield Finding("unexplained table", cause, f"Save it as CSV. {otherwise}")
    for path in tables:
        try:
            sheets = [[cells for _, cells in islice(sheet.rows, _ROWS_SEARCHED)] for sheet in read_sheets(path)]
        except InputError as error:
            yield Finding("unexplained table", f"{error} {doubt}", otherwise)
            continue
        rivals = [header for rows in sheets for header in _rival_columns(rows, by_folders)]
        if rivals and not _is_predictions(sheets[0]):
            cause = (
                f"{path} names the patients, and groups them otherwise than the folders by {listed(rivals)}. {doubt}"
            )
            fix = f"To use it, give --labels, --id-column and --label-column. {otherwise}"
            yield Finding("unexplained table", cause, fix)


def _is_predictions(rows: list[list[str]]) -> bool:
    """Whether it is a table that ``predict`` wrote. One to which someone has added a column is theirs."""
    headers = {header for cells in rows[:1] for header in cells if not header.startswith(("p_", "calibrated_"))}
    return _IN_ALL_PREDICTIONS <= headers <= _IN_ALL_PREDICTIONS | _IN_SOME_PREDICTIONS


def _may_name(path: Path, cohort: Cohort) -> bool:
    """Whether a file is named like a table, as ``labels.csv.gz`` is, or is other text with the patients' ids."""
    if not SUFFIXES.isdisjoint(suffix.lower() for suffix in path.suffixes):
        return True
    with suppress(OSError), path.open("rb") as file:
        words = set(re.findall(r"[\w-]+", file.read(_BYTES_SEARCHED).decode(errors="replace")))
        named = sum(patient.id in words for patient in cohort.patients)
        # A file that also has every class's name bears the folders out.
        return named >= len(cohort.patients) / 2 and not words.issuperset(cohort.classes)
    return True


def _rival_columns(rows: list[list[str]], cohort: Cohort) -> list[str]:
    """The columns that could be these patients' diagnoses. There are none if one bears out the folders."""
    patients = {loosely(stem_of(path)): patient for patient in cohort.patients for path in patient.paths}
    patients |= {loosely(patient.id): patient for patient in cohort.patients}
    width = max(map(len, rows), default=0)
    padded = [[*cells, *[""] * (width - len(cells))] for cells in rows]

    def named_by(column: int) -> set[str]:
        return {patients[name].id for cells in padded if (name := loosely(cells[column])) in patients}

    ids = max(range(width), key=lambda column: len(named_by(column)), default=0)
    if not width or len(named_by(ids)) < max(min(len(cohort.patients), len(rows)) / 2, 4):
        return []
    first = next(number for number, cells in enumerate(padded) if loosely(cells[ids]) in patients)
    own_rows = [(patients[name], cells) for cells in padded if (name := loosely(cells[ids])) in patients]
    rivals = []
    for column in (column for column in range(width) if column != ids):
        header = padded[first - 1][column] if first else ""
        filled = [(patient, class_key(cells[column])) for patient, cells in own_rows if cells[column]]
        filled = [(patient, value) for patient, value in filled if not means_missing(value)]
        values, named = {value for _, value in filled}, {patient.id for patient, _ in filled}
        pairs = {(patient.label, value) for patient, value in filled}
        if len(pairs) == len(values) == len(cohort.classes) and _PLACES.isdisjoint(words_in(header)):
            return []
        one_each = len({(patient.id, value) for patient, value in filled}) == len(named)
        like_classes = one_each and 2 <= len(values) <= min(_MOST_CLASSES, len(named) / 3)
        if like_classes and _COVARIATES.isdisjoint(words_in(header)) and not all(map(side_named, values)):
            rivals.append(f'the column "{header}"' if header else f"column {column + 1}")
    return rivals

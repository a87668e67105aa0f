"""Choosing a cohort's label table, and the table of slides that may go with it."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from raamil.cohort.disk.names import loosely
from raamil.cohort.disk.tree import entries, image_root
from raamil.cohort.findings import Finding
from raamil.cohort.label_table import LabelTable, read_label_table
from raamil.cohort.patients import Reading
from raamil.errors import InputError, listed
from raamil.tables.spreadsheets import FOREIGN_SUFFIXES, SUFFIXES


@dataclass(frozen=True)
class Found:
    table: LabelTable | None
    named: bool = False
    """Whether the user pointed to it, by ``--labels`` or by calling it ``labels``."""
    unread: list[str] = field(default_factory=list)
    """Why other tables were not used."""


def find_table(reading: Reading, *, need_labels: bool) -> Found:
    """``--labels``, else a file named ``labels``, else the only table of labels."""
    files = tables_in(reading.data, image_root(reading.data))
    if reading.labels is not None:
        return Found(read_label_table(reading.labels, reading, need_labels=need_labels), named=True)
    named = [path for path in files if path.stem.lower() == "labels" and path.suffix.lower() != ".txt"]
    if named:
        named.sort(key=lambda path: (path.suffix.lower() in FOREIGN_SUFFIXES, path.suffix.lower() in (".ods", ".dta")))
        table = read_label_table(named[0], reading, need_labels=need_labels)
        for other in named[1:]:
            with suppress(InputError):
                rival = read_label_table(other, reading, need_labels=need_labels)
                table.faults += table.contradiction(rival, f"{named[0]} and {other.name}", "Choose one with --labels.")
            cause = f"{named[0]} was read, and not {other.name}"
            table.caveats.append(Finding("table passed over", cause, "--labels chooses another."))
        return Found(table, named=True)

    if not need_labels and "label_column" in reading.inherited:
        # A table with only other labels than the study's still says whose each file is.
        for column in (reading.label_column, None):
            if table_found := find_table(replace(reading, label_column=column, inherited=()), need_labels=False).table:
                return Found(read_label_table(table_found.path, reading, need_labels=False))
    tables, unread = [], []
    for path in files:
        try:
            tables.append(read_label_table(path, reading))
        except InputError as error:
            if path.suffix.lower() != ".txt":  # That one is likely a README.
                unread.append(str(error))
    tables = [table for table in tables if not table.holds_predictions]
    with_patients = [table for table in tables if table.names_patients]
    if len(with_patients) > 1 and need_labels:
        names = listed(table.path.name for table in with_patients)
        raise InputError(f"{reading.data} holds several label tables: {names}. Choose one with --labels.")
    tables = with_patients or tables
    return Found(tables[0] if len(tables) == 1 else None, unread=unread[:3])


def with_slide_table(reading: Reading, table: LabelTable) -> LabelTable:
    """A table of patients, with a row for each of the slides that a second table gives them, as STAMP has it."""
    patients = {loosely(row.patient) for row in table.rows}
    slide_tables = []
    for path in tables_in(table.path.parent, reading.data):
        with suppress(InputError):
            other = read_label_table(path, replace(reading, label_column=None), need_labels=False, need_slides=True)
            lists_slides = any((row.path or row.slide) and loosely(row.patient) in patients for row in other.rows)
            if lists_slides and not path.samefile(table.path):
                slide_tables.append(other)
    if not slide_tables:
        return table
    if len(slide_tables) > 1:
        names = listed(other.path for other in slide_tables)
        raise InputError(f"Several tables give the slides of {table.path}'s patients: {names}. Move all but one away.")

    (other,) = slide_tables
    slides = defaultdict(list)
    for row in other.rows:
        slides[row.patient].append(row)
    rows, faults = [], table.faults + other.faults
    if absent := [row.patient for row in table.rows if row.patient and row.patient not in slides]:
        cause = f"{other.path} gives no slide for these patients of {table.path.name}"
        faults.append(Finding("no files", cause, "Add their slides to it, or remove their rows.", absent))
    for row in table.rows:
        own = slides.get(row.patient, []) if row.patient else [row]
        rows += [replace(row, slide=s.slide, path=s.path, others={**s.others, **row.others}) for s in own]
    note = Finding("second table", f"The slides of {table.path}'s patients were read from {other.path}")
    return replace(table, rows=rows, faults=faults, caveats=[*table.caveats, note])


def tables_in(*folders: Path) -> list[Path]:
    distinct = {folder.resolve(): folder for folder in folders}.values()
    found = (path for folder in distinct for path in entries(folder))
    tables = (path for path in found if path.suffix.lower() in SUFFIXES or path.suffix.lower() in FOREIGN_SUFFIXES)
    return [path for path in tables if path.is_file() or not path.exists()]  # A link to nowhere must be named.

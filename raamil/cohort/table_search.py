"""Choosing a cohort's label table, and the table of slides that may go with it."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from raamil.cohort.disk.names import loosely
from raamil.cohort.disk.tree import entries, image_root
from raamil.cohort.label_table import LabelTable, read_label_table
from raamil.cohort.patients import Source
from raamil.errors import InputError, listed

_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".txt")


@dataclass(frozen=True)
class Found:
    table: LabelTable | None
    named: bool = False
    """Whether the user pointed to it, by ``--labels`` or by calling it ``labels``."""
    unread: list[str] = field(default_factory=list)
    """Why other tables were not used."""


def find_table(source: Source, *, need_labels: bool) -> Found:
    """``--labels``, else a file named ``labels``, else the only table of labels."""
    files = _tables_in(source.data, image_root(source.data))
    if source.labels is not None:
        return Found(_read(source, source.labels, need_labels), named=True)
    named = [path for path in files if path.stem.lower() == "labels" and path.suffix.lower() != ".txt"]
    if named:
        named.sort(key=lambda path: path.suffix.lower() == ".ods")
        table = _read(source, named[0], need_labels)
        if others := [path.name for path in named[1:]]:
            table.warnings.append(f"{named[0]} was read, and not {listed(others)}. --labels chooses another.")
        return Found(table, named=True)

    tables, unread = [], []
    for path in files:
        try:
            tables.append(_read(source, path, need_labels=True))
        except InputError as error:
            if path.suffix.lower() != ".txt":  # That one is likely a README.
                unread.append(str(error))
    tables = [table for table in tables if not table.holds_predictions]
    with_patients = [table for table in tables if table.names_patients]
    if len(with_patients) > 1 and need_labels:
        names = listed(table.path.name for table in with_patients)
        raise InputError(f"{source.data} holds several label tables: {names}. Choose one with --labels.")
    tables = with_patients or tables
    return Found(tables[0] if len(tables) == 1 else None, unread=unread[:3])


def with_slide_table(source: Source, table: LabelTable) -> LabelTable:
    """A table of patients, with a row for each of the slides that a second table gives them, as STAMP has it."""
    patients = {loosely(row.patient) for row in table.rows}
    slide_tables = []
    for path in _tables_in(table.path.parent, source.data):
        with suppress(InputError):
            other = read_label_table(
                path, id_column=source.id_column, need_labels=False, need_slides=True, encoding=source.encoding
            )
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
    rows = []
    for row in table.rows:
        own = slides.get(row.patient, [row])
        rows += [replace(row, slide=s.slide, path=s.path, others={**s.others, **row.others}) for s in own]
    note = f"The slides of {table.path}'s patients were read from {other.path}."
    return replace(table, rows=rows, errors=table.errors + other.errors, warnings=[*table.warnings, note])


def _tables_in(*folders: Path) -> list[Path]:
    distinct = {folder.resolve(): folder for folder in folders}.values()
    return [
        path for folder in distinct for path in entries(folder) if path.suffix.lower() in _SUFFIXES and path.is_file()
    ]


def _read(source: Source, path: Path, need_labels: bool) -> LabelTable:
    return read_label_table(
        path,
        id_column=source.id_column,
        label_column=source.label_column,
        need_labels=need_labels,
        encoding=source.encoding,
    )

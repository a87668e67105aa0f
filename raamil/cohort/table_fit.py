"""Where a table's ids name nothing on disk: finding what does. A column is what its values fit."""

from dataclasses import replace

from raamil.cohort.disk.names import IdPattern, best_level, loosely
from raamil.cohort.disk.tree import Folder, without_suffix
from raamil.cohort.label_table import LabelTable, read_label_table
from raamil.cohort.patients import Reading
from raamil.cohort.table_search import with_slide_table

_MOST_COLUMNS = 100
_SHARE_FOUND = 0.8


def fitted(reading: Reading, table: LabelTable, root: Folder, *, need_labels: bool) -> LabelTable:
    """The table by another of its patient columns, or with the files that a second table or another column names."""
    pattern = IdPattern.of(reading)
    found_by_pattern = set(map(loosely, pattern.groups(root)[0])) if pattern else set()

    def fits(ids: set[str]) -> bool:
        if pattern and found_by_pattern:
            forms = (form for text in ids for form in (text, pattern.id_in(text)) if form)
            return any(loosely(form) in found_by_pattern for form in forms)
        return best_level(root, ids).fit > 0

    if any(row.slide or row.path or row.image for row in table.rows) or fits({row.patient for row in table.rows}):
        return table
    for header in table.other_patient_columns:  # The GDC's case_id is a UUID, and its files are named by barcodes.
        if fits(_values(table, header)):
            return read_label_table(table.path, replace(reading, id_column=header), need_labels=need_labels)
    if found_by_pattern:
        return table
    with_slides = with_slide_table(reading, table)
    return _with_file_column(table, root) if with_slides is table else with_slides


def _values(table: LabelTable, header: str) -> set[str]:
    return {row.others.get(header, "") for row in table.rows} - {""}


def _with_file_column(table: LabelTable, root: Folder) -> LabelTable:
    """Only one column may fit, and not by bare numbers, which an age or a row's number does by chance."""
    fitting = []
    for header in list(table.rows[0].others if table.rows else ())[:_MOST_COLUMNS]:
        values = _values(table, header)
        names = {value.replace("\\", "/").rpartition("/")[2] for value in values}
        if len(values) >= _SHARE_FOUND * len(table.rows) and not all(map(str.isdigit, values)):
            found = {loosely(name) for name, _ in best_level(root, names).named}
            if len(found) >= _SHARE_FOUND * len(set(map(loosely, names))):
                fitting.append(header)
    if len(fitting) != 1:
        return table
    (header,) = fitting
    if any(without_suffix(value) != value or "/" in value for value in _values(table, header)):
        return replace(table, rows=[replace(row, path=row.others[header]) for row in table.rows])
    return replace(table, rows=[replace(row, slide=row.others[header]) for row in table.rows])

"""Finding the header and the columns of a label table."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from raamil.errors import InputError, listed
from raamil.tables.spreadsheets import Sheet, read_sheets

# Headers are compared in lower case, without spaces or punctuation. An earlier spelling wins.
_SPELLINGS = {
    "patient": "patientid patient patientcode patientname caseid case subjectid subject participantid "
    "participant patientno patientnumber caseno casenumber patid ptid pid id sampleid sample",
    "label": "label labels diagnosis class classlabel finaldiagnosis dx category target groundtruth",
    "slide": "slideid slide slidename",
    "path": "path imagepath filepath imgpath relativepath file filename imagefile imagename image img",
    "site": "site siteid centre center hospital institution",
    "split": "split datasplit partition subset splittraintest traintest",
    "fold": "fold cvfold kfold foldid foldno foldnumber",
}
_Body = list[tuple[int, list[str]]]


@dataclass(frozen=True)
class Row:
    number: int
    patient: str = ""
    label: str = ""
    slide: str = ""
    path: str = ""
    site: str = ""
    split: str = ""
    fold: str = ""


@dataclass
class LabelTable:
    path: Path
    rows: list[Row] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    holds_predictions: bool = False
    """Whether it is raamil's own output, which is never taken for the truth unasked."""

    def at(self, *rows: Row) -> str:
        """Where rows are, as a message begins."""
        return f"{self.path}, {'row' if len(rows) == 1 else 'rows'} {listed(row.number for row in rows)}"


def read_label_table(
    path: Path, *, id_column: str | None = None, label_column: str | None = None, need_labels: bool = True
) -> LabelTable:
    """Read a table's rows as text. A file with no usable header raises; bad rows are listed."""
    spellings = {role: names.split() for role, names in _SPELLINGS.items()}
    for role, chosen in (("patient", id_column), ("label", label_column)):
        if chosen is not None:
            spellings = {other: [n for n in names if n != _plain(chosen)] for other, names in spellings.items()}
            spellings[role] = [_plain(chosen)]

    sheets = list(read_sheets(path))
    found = _headers(sheets, spellings, with_label=True)
    if not found and not need_labels and label_column is None:
        found = _headers(sheets, spellings, with_label=False)
    if not found:
        raise InputError(_no_header(path, sheets, id_column, label_column))
    sheet, start = found[0]
    table = LabelTable(path, holds_predictions=sheet.rows[start][1][:3] == ["patient_id", "label", "prediction"])
    if others := [other.name for other, _ in found[1:] if other.name]:
        table.warnings.append(f'{path}: only the sheet "{sheet.name}" was read, and not {listed(others)}.')
    if sheet.note:
        table.warnings.append(f"{path} {sheet.note}")
    if sheet.fault:
        table.errors.append(f"{path}, {sheet.fault}")
    _read_rows(table, sheet, start, spellings)
    return table


def _plain(header: str) -> str:
    return "".join(character for character in header.casefold() if character.isalnum()) or header


def _columns(header: list[str], spellings: dict[str, list[str]]) -> dict[str, list[int]]:
    """The columns that could play each role, the likeliest first."""
    plain = [_plain(cell) for cell in header]
    found = {
        role: [index for name in names for index, cell in enumerate(plain) if cell == name]
        for role, names in spellings.items()
    }
    return {role: indices for role, indices in found.items() if indices}


def _headers(sheets: list[Sheet], spellings: dict[str, list[str]], with_label: bool) -> list[tuple[Sheet, int]]:
    found = []
    for sheet in sheets:
        for index, (_, cells) in enumerate(sheet.rows[:50]):
            roles = _columns(cells, spellings).keys()
            if roles & {"patient", "slide"} and ("label" in roles or not with_label):
                found.append((sheet, index))
                break
    return found


def _read_rows(table: LabelTable, sheet: Sheet, start: int, spellings: dict[str, list[str]]) -> None:
    header = sheet.rows[start][1]
    body = [(number, cells + [""] * len(header)) for number, cells in sheet.rows[start + 1 :] if cells != header]
    columns = _columns(header, spellings)
    if "patient" not in columns:
        columns["patient"] = columns.pop("slide")
        table.warnings.append(
            f"{table.path} has no patient column, so each slide counts as a patient. If someone has two "
            "slides, add a patient_id column, or they may land on both sides of the split."
        )
    _use_sample_ids(columns, body)
    _warn_of_unused_columns(table, header, body, columns)
    for role, flag in (("patient", "--id-column"), ("label", "--label-column")):
        first, *others = columns.get(role, [0])
        for other in others:
            if all(cells[first] == cells[other] for _, cells in body):
                continue
            both = f'{table.path}: the columns "{header[first]}" and "{header[other]}" differ'
            if _plain(header[first]) == _plain(header[other]):
                table.errors.append(f"{both}, and have one name. Rename or remove one of them.")
            else:
                table.warnings.append(f"{both}. The first was read as the {role}; {flag} chooses another.")
    for number, cells in body:
        if any(cells[len(header) :]):
            table.errors.append(
                f"{table.path}, row {number}: there are more cells than the header's {len(header)}. "
                "Put double quotes around a value that holds the separator."
            )
        else:
            table.rows.append(Row(number, **{role: cells[found[0]] for role, found in columns.items()}))
    if not body:
        table.errors.append(f"{table.path} has a header and no rows. Add a row for each patient.")


def _finer(body: _Body, column: int, than: int) -> bool:
    """Whether a column's values divide another's into more groups, as samples do patients."""
    fine, coarse = {cells[column] for _, cells in body}, {cells[than] for _, cells in body}
    return len({(cells[column], cells[than]) for _, cells in body}) == len(fine) > len(coarse) > 1


def _use_sample_ids(columns: dict[str, list[int]], body: _Body) -> None:
    """A second id column with several values for one patient does the work of a slide column."""
    first, *others = columns["patient"]
    if "slide" not in columns and (samples := [other for other in others if _finer(body, other, than=first)]):
        columns["slide"] = samples[:1]
        columns["patient"].remove(samples[0])


def _warn_of_unused_columns(table: LabelTable, header: list[str], body: _Body, columns: dict[str, list[int]]) -> None:
    for index, name in enumerate(header):
        if any(index == found[0] for found in columns.values()):
            continue
        values, where = {cells[index].casefold() for _, cells in body} - {""}, f'{table.path}: the column "{name}"'
        if _plain(name) in _SPELLINGS["patient"].split() and _finer(body, columns["patient"][0], than=index):
            table.warnings.append(
                f"{where} groups the ids that were read, so one person may be on both sides of the split."
            )
        elif re.search("split|fold", _plain(name)) or {"train", "test"} <= values:
            table.warnings.append(f'{where} is not used. For it to be honoured, name it "split" or "fold".')
        elif values and not name and index - 1 in columns.get("label", [])[:1]:
            table.warnings.append(
                f"{table.path} has unnamed cells beside the labels. If they belong to them, quote the labels."
            )


def _no_header(path: Path, sheets: list[Sheet], id_column: str | None, label_column: str | None) -> str:
    rows = [cells for sheet in sheets for _, cells in sheet.rows[:10] if "".join(cells).isprintable()]
    widest = max(rows, key=lambda cells: sum(map(bool, cells)), default=[])
    return (
        f'{path}: no row names both a patient column ("{id_column or "patient_id"}") and a label column '
        f'("{label_column or "label"}"). The likeliest header is: {listed(filter(None, widest)) or "none"}. '
        "Add a header, or name the two columns with --id-column and --label-column."
    )

"""Finding the header and the columns of a label table."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path

from raamil.cohort.findings import Finding
from raamil.cohort.patients import Reading
from raamil.errors import InputError, listed
from raamil.tables.categories import class_key
from raamil.tables.spreadsheets import NumberedRow, Sheet, read_sheets

MAX_ROWS = 500_000
MAX_CELLS = 10_000_000
MAX_PATIENTS = 150_000

# Headers are compared in lower case, without spaces or punctuation. An earlier spelling wins.
_SPELLINGS = {
    "patient": "patientid patient patientcode patientname caseid case subjectid subject participantid "
    "participant patientno patientnumber caseno casenumber patid ptid pid id sampleid sample "
    "casesubmitterid casessubmitterid bcrpatientbarcode submitterid recordid",
    "label": "label labels diagnosis class classlabel finaldiagnosis dx category target groundtruth",
    "slide": "slideid slide slidename",
    "image": "imageid imgid wsiid wsi specimenid",
    "path": "path imagepath filepath imgpath relativepath file filename imagefile imagename image img "
    "slidepath slidefile wsipath",
    "site": "site siteid centre center hospital institution",
}
_HEADER_ROWS = 50
"""How far down a sheet the header may be."""
_HEADER_CELLS = 200_000
_Roles = dict[str, list[int]]
"""The columns that could play each role, the likeliest first."""


@dataclass(frozen=True, slots=True)
class Row:
    number: int
    patient: str = ""
    label: str = ""
    slide: str = ""
    image: str = ""
    path: str = ""
    site: str = ""
    others: Mapping[str, str] = field(default_factory=dict)
    """Every named column but the patient, the label and the path."""


@dataclass
class LabelTable:
    path: Path
    rows: list[Row] = field(default_factory=list)
    faults: list[Finding] = field(default_factory=list)
    caveats: list[Finding] = field(default_factory=list)
    holds_predictions: bool = False
    """Whether it is raamil's own output, which is never taken for the truth unasked."""
    names_patients: bool = True
    """Whether it has a patient or a slide column. One that lists only images may be a sidecar."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """The header of the column that plays each role."""
    other_patient_columns: Sequence[str] = ()

    def at(self, *rows: Row) -> str:
        """Where rows are, as a message begins."""
        return f"{self.path}, {'row' if len(rows) == 1 else 'rows'} {listed(row.number for row in rows)}"

    def contradiction(self, other: "LabelTable", name: str, fix: str) -> list[Finding]:
        """The error, if a table that was passed over gives some of these patients another label."""
        labels = {row.patient: class_key(row.label) for row in self.rows if row.label}
        theirs = {row.patient: class_key(row.label) for row in other.rows if row.label}
        unlike = [patient for patient, label in theirs.items() if labels.get(patient, label) != label]
        return [Finding("rival labels", f"{name} give different labels to", fix, unlike)] if unlike else []


@dataclass(frozen=True)
class _Header:
    sheet: Sheet
    cells: list[str]
    roles: _Roles
    below: list[NumberedRow]
    """The rows after it that were read in the search for it."""


def read_label_table(
    path: Path, reading: Reading | None = None, *, need_labels: bool = True, need_slides: bool = False
) -> LabelTable:
    """Read a table's rows as text. A file with no usable header raises; bad rows are listed."""
    reading = reading or Reading(path.parent)
    tops = [(sheet, _top(sheet)) for sheet in read_sheets(path, reading.encoding)]
    headers = _best_headers(tops, reading, need_labels)
    if not headers and "id_column" in reading.inherited:  # Another laboratory's table may have a usual name for it.
        headers = _best_headers(tops, replace(reading, id_column=None), need_labels)
    if not headers:
        raise InputError(_no_header(path, tops, reading))
    header = headers[0]
    if need_slides and header.roles.keys().isdisjoint(["slide", "path"]) and len(header.roles.get("patient", [])) < 2:
        raise InputError(f"{path} has no column of slides. Add one named slide_id.")
    table = _table(path, header)
    for other in headers[1:]:
        if other.sheet.name:
            both = f'{path}: the sheets "{header.sheet.name}" and "{other.sheet.name}"'
            table.faults += table.contradiction(_table(path, other), both, "Save the right sheet alone.")
            cause = f'{path}: only the sheet "{header.sheet.name}" was read, and not "{other.sheet.name}"'
            table.caveats.append(Finding("table passed over", cause))
    return table


def _best_headers(tops: list[tuple[Sheet, list[NumberedRow]]], reading: Reading, need_labels: bool) -> list[_Header]:
    spellings = _spellings({"patient": reading.id_column or None, "label": reading.label_column or None})
    ids = [["patient"]] if reading.id_column else [["patient", "slide"], ["image", "path"]]
    headers = next(filter(None, (_headers(tops, spellings, any_of, {"label"}) for any_of in ids)), [])
    if headers or need_labels or (reading.label_column and "label_column" not in reading.inherited):
        return headers
    return _headers(tops, spellings, ids[0], set())


def _table(path: Path, header: _Header) -> LabelTable:
    table = LabelTable(path, holds_predictions=header.cells[:3] == ["patient_id", "label", "prediction"])
    table.names_patients = not header.roles.keys().isdisjoint(["patient", "slide"])
    if header.sheet.note:
        table.caveats.append(Finding("encoding guessed", f"{path} {header.sheet.note}"))
    body = _without_row_names(_body(path, header), len(header.cells))
    table.faults += [Finding("quotes", f"{path}, {fault}") for fault in header.sheet.faults]
    _settle_ids(table, header.roles, body)
    _warn_of_unnamed_cells(table, header, body)
    _report_rival_columns(table, header, body)
    _add_rows(table, header, body)
    table.headers = {role: header.cells[indices[0]] for role, indices in header.roles.items()}
    table.other_patient_columns = [header.cells[index] for index in header.roles["patient"][1:]]
    return table


def plain(header: str) -> str:
    """A header as it is compared."""
    return "".join(filter(str.isalnum, header.casefold())) or header


def _top(sheet: Sheet) -> list[NumberedRow]:
    """The rows that are searched for the header."""
    rows, cell_count = [], 0
    for row in islice(sheet.rows, _HEADER_ROWS):
        rows.append(row)
        cell_count += len(row[1])
        if cell_count > _HEADER_CELLS:
            break
    return rows


def _spellings(chosen: Mapping[str, str | None]) -> dict[str, list[str]]:
    """Each role's headers. A column that the user chose for one role plays no other."""
    spellings = {role: names.split() for role, names in _SPELLINGS.items()}
    for role, header in chosen.items():
        if header is not None:
            spellings = {other: [n for n in names if n != plain(header)] for other, names in spellings.items()}
            spellings[role] = [plain(header)]
    return spellings


def _roles(cells: list[str], spellings: dict[str, list[str]]) -> _Roles:
    places: dict[str, list[int]] = {}
    for index, cell in enumerate(cells):
        places.setdefault(plain(cell), []).append(index)
    roles = {role: [index for name in names for index in places.get(name, [])] for role, names in spellings.items()}
    return {role: indices for role, indices in roles.items() if indices}


def _headers(
    tops: list[tuple[Sheet, list[NumberedRow]]], spellings: dict[str, list[str]], any_of: list[str], all_of: set[str]
) -> list[_Header]:
    """Each sheet's first row that has the roles asked for."""
    found = []
    for sheet, rows in tops:
        for index, (_, cells) in enumerate(rows):
            roles = _roles(cells, spellings)
            if roles.keys() >= all_of and not roles.keys().isdisjoint(any_of):
                found.append(_Header(sheet, cells, roles, rows[index + 1 :]))
                break
    return found


def _body(path: Path, header: _Header) -> list[NumberedRow]:
    """The rows below the header, at least as wide as it."""
    body, cell_count = [], 0
    for number, cells in chain(header.below, header.sheet.rows):
        if cells != header.cells:
            body.append((number, cells + [""] * (len(header.cells) - len(cells))))
        cell_count += max(len(cells), len(header.cells))
        if len(body) > MAX_ROWS or cell_count > MAX_CELLS:
            raise InputError(
                f"{path} has over {MAX_ROWS:,} rows or {MAX_CELLS:,} cells. "
                "Give one row for each patient or slide, with only the columns that matter."
            )
    return body


def _without_row_names(body: list[NumberedRow], width: int) -> list[NumberedRow]:
    """R starts each row with its number or its id, and gives that column no cell in the header."""
    all_one_wider = all(len(cells) == width + 1 for _, cells in body) and any(cells[-1] for _, cells in body)
    if len(body) < 2 or not all_one_wider or len(set(_values(body, 0))) < len(body):
        return body
    like_names = all(cells[0].isdigit() or cells[0] in cells[1:] for _, cells in body)
    return [(number, cells[1:]) for number, cells in body] if like_names else body


def _values(body: list[NumberedRow], column: int) -> list[str]:
    return [cells[column] for _, cells in body]


def _finer(body: list[NumberedRow], column: int, than: int) -> bool:
    """Whether a column's values divide another's into more groups, as samples do patients."""
    fine, coarse = _values(body, column), _values(body, than)
    pairs = set(zip(fine, coarse, strict=True))
    return len(pairs) == len(set(fine)) > len(set(coarse)) > 1


def _settle_ids(table: LabelTable, roles: _Roles, body: list[NumberedRow]) -> None:
    """Give the table a patient column. A second, finer id column does the work of a slide column."""
    if "patient" not in roles:
        unit = next(role for role in ("slide", "image", "path") if role in roles)
        roles["patient"] = roles["path"][:1] if unit == "path" else roles.pop(unit)
        word = "slide" if unit == "slide" else "image"
        cause = f"{table.path} has no patient column, so each {word} counts as a patient"
        fix = f"If someone has two {word}s, add a patient_id column, or they may land on both sides of the split."
        table.caveats.append(Finding("no patient column", cause, fix))
    first, *others = roles["patient"]
    if len(set(_values(body, first))) > MAX_PATIENTS:
        raise InputError(f"{table.path} has over {MAX_PATIENTS:,} patient ids. Check --id-column, or keep fewer rows.")
    samples = [other for other in others if _finer(body, other, than=first)]
    if samples and "slide" not in roles:
        roles["slide"] = samples[:1]
        roles["patient"].remove(samples[0])


def _warn_of_unnamed_cells(table: LabelTable, header: _Header, body: list[NumberedRow]) -> None:
    for beside in (index + 1 for index in header.roles.get("label", [])[:1]):
        if header.cells[beside : beside + 1] == [""] and any(_values(body, beside)):
            cause = f"{table.path} has unnamed cells beside the labels"
            table.caveats.append(Finding("unnamed cells", cause, "If they belong to them, quote the labels."))


def _report_rival_columns(table: LabelTable, header: _Header, body: list[NumberedRow]) -> None:
    for role, flag in (("patient", "--id-column"), ("label", "--label-column")):
        first, *others = header.roles.get(role, [0])
        for other in others:
            ours, theirs = _values(body, first), _values(body, other)
            if ours == theirs or not any(theirs):
                continue
            both = f'{table.path}: the columns "{header.cells[first]}" and "{header.cells[other]}" differ'
            same_groups = len(set(zip(ours, theirs, strict=True))) == len(set(ours)) == len(set(theirs))
            if plain(header.cells[first]) == plain(header.cells[other]):
                table.faults.append(Finding("one name", f"{both}, and have one name", "Rename or remove one of them."))
            elif role == "label" and plain(header.cells[first]) != "label" and not same_groups:
                fix = f"Say which is the diagnosis with {flag}."
                table.faults.append(Finding("rival labels", f"{both}, and either could be the label", fix))
            else:
                fix = f"The first was read as the {role}; {flag} chooses another."
                table.caveats.append(Finding("column passed over", both, fix))


def _add_rows(table: LabelTable, header: _Header, body: list[NumberedRow]) -> None:
    columns = {role: indices[0] for role, indices in header.roles.items()}
    taken = {columns.get(role) for role in ("patient", "label", "path")}
    others = {name: index for index, name in enumerate(header.cells) if name and index not in taken}
    width = len(header.cells)
    for number, cells in body:
        if any(cells[width:]):
            cause = f"{table.path}, row {number}: there are more cells than the header's {width}"
            table.faults.append(
                Finding("wide row", cause, "Put double quotes around a value that holds the separator.")
            )
        else:
            values = {role: cells[index] for role, index in columns.items()}
            table.rows.append(Row(number, **values, others={name: cells[index] for name, index in others.items()}))
    if not body:
        table.faults.append(Finding("no rows", f"{table.path} has a header and no rows", "Add a row for each patient."))


def _no_header(path: Path, tops: Iterable[tuple[Sheet, list[NumberedRow]]], reading: Reading) -> str:
    starts = [[cells for _, cells in top[:10] if "".join(cells).isprintable()] for _, top in tops]
    rows = max(starts, key=lambda rows: max((sum(map(bool, cells)) for cells in rows), default=0), default=[])
    widest = max(rows, key=lambda cells: sum(map(bool, cells)), default=[])
    unnamed = [cells for cells in rows[:1] if len(cells) == len(widest) - 1 or (len(cells) > 1 and not cells[0])]
    shown = listed(cell[:60] for cell in next(iter(unnamed), widest) if cell) or "none"
    notes = {f" It {sheet.note}" for sheet, _ in tops if sheet.note}
    whose = ", as the study's table had" if {"id_column", "label_column"} & set(reading.inherited) else ""
    if unnamed:
        notes.add(
            ' Its first column has no name. If that holds the patients, as R\'s row names can, call it "patient_id".'
        )
    return (
        f'{path}: no row names both a patient column ("{reading.id_column or "patient_id"}") and a label column '
        f'("{reading.label_column or "label"}"){whose}. The likeliest header is: {shown}.{"".join(notes)} '
        "Add a header, or name the two columns with --id-column and --label-column."
    )

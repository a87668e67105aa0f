"""Finding a table's header, and which of its columns give the patient, the diagnosis and the files."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path

from raamil.cohort.findings import Finding, Kind
from raamil.cohort.patients import Reading
from raamil.errors import InputError, listed
from raamil.tables.spreadsheets import NumberedRow, Sheet, read_sheets
from raamil.tables.values import class_key, plain

MAX_ROWS = 500_000
MAX_CELLS = 10_000_000
MAX_PATIENTS = 150_000

# Headers are compared in lower case, without spaces or punctuation. An earlier spelling wins.
_SPELLINGS = {
    "patient": "patientid patient patientcode patientname caseid case subjectid subject participantid "
    "participant patientno patientnumber caseno casenumber patid ptid pid id sampleid sample "
    "casesubmitterid casessubmitterid bcrpatientbarcode submitterid recordid",
    "label": "label labels diagnosis class classlabel finaldiagnosis dx category target groundtruth",
    "slide": "slideid slide slidename imageid imgid wsiid wsi specimenid",
    "path": "path imagepath filepath imgpath relativepath file filename imagefile imagename image img "
    "slidepath slidefile wsipath",
}
_HEADER_ROWS = 50
"""How far down a sheet the header may be."""


@dataclass(frozen=True)
class Table:
    path: Path
    headers: list[str]
    rows: list[NumberedRow]
    """Each is as wide as the header."""
    errors: Sequence[Finding] = ()
    warnings: Sequence[Finding] = ()
    other_sheets: Sequence[tuple[str, "Table"]] = ()
    """Those of a workbook that have such a header too, by name."""


@dataclass(frozen=True, slots=True)
class Line:
    """A row of a label table."""

    number: int
    patient: str = ""
    label: str = ""
    slide: str = ""
    path: str = ""
    columns: dict[str, str] = field(default_factory=dict)
    """Every named column but the patient, the label and the path."""


@dataclass(frozen=True)
class LabelTable:
    path: Path
    lines: list[Line]
    roles: dict[str, list[str]]
    """The headers that could be the patient's, the label's and so on. The first was taken."""
    errors: Sequence[Finding] = ()
    warnings: Sequence[Finding] = ()
    names_patients: bool = True
    """Whether it has a patient or a slide column. One that lists only images may be a sidecar."""

    def at(self, *lines: Line) -> str:
        """Where rows are, as a message begins."""
        return f"{self.path}, {'row' if len(lines) == 1 else 'rows'} {listed(line.number for line in lines)}"

    def beside(self, other: "LabelTable", name: str, fix: str) -> "LabelTable":
        """With the warning that another table was passed over, or the error if that gives other labels."""
        labels = {line.patient: class_key(line.label) for line in self.lines if line.label}
        theirs = {line.patient: class_key(line.label) for line in other.lines if line.label}
        if unlike := [patient for patient, label in theirs.items() if labels.get(patient, label) != label]:
            error = Finding(Kind.LAYOUT, f"{self.path} and {name} give different labels to", fix, unlike)
            return replace(self, errors=[*self.errors, error])
        return replace(self, warnings=[*self.warnings, Finding(Kind.NOTE, f"{self.path} was read, and not {name}")])


def read_table(path: Path, encoding: str | None, is_header: Callable[[list[str]], bool]) -> Table | None:
    """The first sheet that has such a header, and the rows below it."""
    found: list[tuple[str, Table]] = []
    for sheet in read_sheets(path, encoding):
        header = next((cells for _, cells in islice(sheet.rows, _HEADER_ROWS) if is_header(cells)), None)
        if header and (sheet.name or not found):
            found.append((sheet.name or "", _table(path, sheet, header)))
    return replace(found[0][1], other_sheets=found[1:]) if found else None


def read_label_table(path: Path, reading: Reading | None = None, *, need_labels: bool = True) -> LabelTable:
    """A file with no usable header raises. Bad rows are listed in the result."""
    reading = reading or Reading(path.parent)
    spellings = {role: names.split() for role, names in _SPELLINGS.items()}
    for role, header in (("patient", reading.id_column), ("label", reading.label_column)):
        if header:  # A column that the user chose for one role plays no other.
            spellings = {other: [name for name in names if name != plain(header)] for other, names in spellings.items()}
            spellings[role] = [plain(header)]
    wanted = [{"patient", "label"}] if reading.id_column else [{role, "label"} for role in ("patient", "slide", "path")]
    if not need_labels and (not reading.label_column or "label_column" in reading.inherited):
        wanted += [{"patient"}] if reading.id_column else [{"patient"}, {"slide"}]
    for need in wanted:
        table = read_table(path, reading.encoding, lambda cells, need=need: need <= roles_of(cells, spellings).keys())  # type: ignore[misc]
        if table:
            labels = _label_table(table, spellings)
            for name, other in table.other_sheets:
                labels = labels.beside(_label_table(other, spellings), f'its sheet "{name}"', "Save one sheet alone.")
            return labels
    if "id_column" in reading.inherited and reading.id_column:  # Another laboratory may use a usual name for it.
        return read_label_table(path, replace(reading, id_column=None), need_labels=need_labels)
    raise InputError(_no_header(path, reading))


def _table(path: Path, sheet: Sheet, header: list[str]) -> Table:
    width = len(header)
    rows = []
    for number, cells in sheet.rows:
        if cells != header:
            rows.append((number, cells + [""] * (width - len(cells))))
        if len(rows) > MAX_ROWS or len(rows) * max(len(cells), width) > MAX_CELLS:
            raise InputError(
                f"{path} has over {MAX_ROWS:,} rows or {MAX_CELLS:,} cells. "
                "Give one row for each patient or slide, with only the columns that matter."
            )
    if _has_row_names(rows, width):
        rows = [(number, cells[1:]) for number, cells in rows]
    errors = [Finding(Kind.UNUSABLE, f"{path}, {fault}") for fault in sheet.faults]
    for number in (number for number, cells in rows if any(cells[width:])):
        cause = f"{path}, row {number}: there are more cells than the header's {width}"
        errors.append(Finding(Kind.UNUSABLE, cause, "Put double quotes around a value that holds the separator."))
    if not rows:
        errors.append(Finding(Kind.UNUSABLE, f"{path} has a header and no rows", "Add a row for each patient."))
    warnings = [Finding(Kind.NOTE, f"{path} {sheet.note}")] if sheet.note else []
    fitting = [(number, cells[:width]) for number, cells in rows if not any(cells[width:])]
    return Table(path, header, fitting, errors, warnings)


def _has_row_names(rows: list[NumberedRow], width: int) -> bool:
    """R starts each row with its number or its id, and gives that column no cell in the header."""
    all_one_wider = all(len(cells) == width + 1 for _, cells in rows) and any(cells[-1] for _, cells in rows)
    like_names = all(cells[0].isdigit() or cells[0] in cells[1:] for _, cells in rows)
    return all_one_wider and like_names and len({cells[0] for _, cells in rows}) == len(rows) > 1


def roles_of(headers: list[str], spellings: Mapping[str, Sequence[str]]) -> dict[str, list[int]]:
    places: dict[str, list[int]] = {}
    for index, header in enumerate(headers):
        places.setdefault(plain(header), []).append(index)
    roles = {role: [index for name in names for index in places.get(name, [])] for role, names in spellings.items()}
    return {role: indices for role, indices in roles.items() if indices}


def _label_table(table: Table, spellings: dict[str, list[str]]) -> LabelTable:
    roles = roles_of(table.headers, spellings)
    errors, warnings = list(table.errors), list(table.warnings)
    names_patients = "patient" in roles or any(plain(header).startswith("slide") for header in table.headers)
    if "patient" not in roles:
        roles["patient"] = roles.pop("slide")[:1] if "slide" in roles else roles["path"][:1]
        cause = f"{table.path} has no patient column, so each slide or image counts as a patient"
        fix = "If someone has two, add a patient_id column, or they may land on both sides of the split."
        warnings.append(Finding(Kind.NO_PATIENT_COLUMN, cause, fix))
    taken = {role: indices[0] for role, indices in roles.items()}
    if len({cells[taken["patient"]] for _, cells in table.rows}) > MAX_PATIENTS:
        raise InputError(f"{table.path} has over {MAX_PATIENTS:,} patient ids. Check --id-column, or keep fewer rows.")
    for role, flag in (("patient", "--id-column"), ("label", "--label-column")):
        for rival in roles.get(role, [])[1:]:
            first, second = table.headers[taken[role]], table.headers[rival]
            pairs = {(cells[taken[role]], cells[rival]) for _, cells in table.rows}
            ours, theirs = ({pair[side] for pair in pairs} for side in (0, 1))
            both = f'{table.path}: the columns "{first}" and "{second}" differ'
            if theirs <= {""} or all(one == other for one, other in pairs):
                continue
            if plain(first) == plain(second):
                errors.append(Finding(Kind.UNUSABLE, f"{both}, and have one name", "Rename or remove one of them."))
            elif role == "label" and plain(first) != "label" and not len(pairs) == len(ours) == len(theirs):
                errors.append(Finding(Kind.LAYOUT, f"{both}, and either could be the label", f"Say which with {flag}."))
            elif role == "label":
                warnings.append(Finding(Kind.NOTE, both, f"The first was read as the label; {flag} chooses another."))
    beside = taken.get("label", -2) + 1
    if table.headers[beside : beside + 1] == [""] and any(cells[beside] for _, cells in table.rows):
        cause = f"{table.path} has unnamed cells beside the labels"
        warnings.append(Finding(Kind.NOTE, cause, "If they belong to them, quote the labels."))
    decisive = {taken.get(role) for role in ("patient", "label", "path")}
    named = {index: header for index, header in enumerate(table.headers) if header and index not in decisive}
    last = {header: index for index, header in named.items()}
    twins = {index: last[header] for index, header in named.items() if last[header] != index}
    # Columns of one name that differ get their numbers, so that a flag must say which it means.
    unclear = {named[one] for one, other in twins.items() if any(cells[one] != cells[other] for _, cells in table.rows)}
    others = {f"{header} ({index + 1})" if header in unclear else header: index for index, header in named.items()}
    lines = []
    for number, cells in table.rows:
        stated = {role: cells[index] for role, index in taken.items()}
        lines.append(Line(number, **stated, columns={header: cells[index] for header, index in others.items()}))
    headers = {role: [table.headers[index] for index in indices] for role, indices in roles.items()}
    return LabelTable(table.path, lines, headers, errors, warnings, names_patients)


def _no_header(path: Path, reading: Reading) -> str:
    sheets = read_sheets(path, reading.encoding)
    starts = [[cells for _, cells in islice(sheet.rows, 10) if "".join(cells).isprintable()] for sheet in sheets]
    widest = max(chain(*starts), key=lambda cells: sum(map(bool, cells)), default=[])
    first = next((rows[0] for rows in starts if widest in rows), [])
    unnamed = len(first) == len(widest) - 1 or (len(first) > 1 and not first[0])
    shown = listed(cell[:60] for cell in (first if unnamed else widest) if cell) or "none"
    notes = {f" It {sheet.note}" for sheet in sheets if sheet.note}
    if unnamed:
        notes.add(' Its first column has no name. If that holds the patients, call it "patient_id".')
    whose = ", as the study's table had" if {"id_column", "label_column"} & set(reading.inherited) else ""
    return (
        f'{path}: no row names both a patient column ("{reading.id_column or "patient_id"}") and a label column '
        f'("{reading.label_column or "label"}"){whose}. The likeliest header is: {shown}.{"".join(notes)} '
        "Add a header, or name the two columns with --id-column and --label-column."
    )

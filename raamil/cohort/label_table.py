"""Finding a table's header, and which of its columns give the patient, the diagnosis and the files."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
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
    "patient": "patientid patient patientcode patientname casesubmitterid casessubmitterid caseid case subjectid "
    "subject participantid participant patientno patientnumber caseno casenumber patid ptid pid id sampleid sample "
    "bcrpatientbarcode submitterid recordid",
    "label": "label labels diagnosis class classlabel finaldiagnosis dx category target groundtruth",
    "slide": "slideid slide slidename imageid imgid wsiid wsi specimenid",
    "path": "path imagepath filepath imgpath relativepath file filename imagefile imagename image img "
    "slidepath slidefile wsipath",
}
_HEADER_ROWS = 50
"""How far down a sheet the header may be."""
_ONE_SHEET = "Save one sheet alone."


@dataclass(frozen=True)
class Table:
    sheet: str | None
    headers: list[str]
    rows: list[NumberedRow]
    """Each is as wide as the header."""
    errors: list[Finding]
    warnings: list[Finding]


@dataclass(frozen=True, slots=True)
class Line:
    """A row of a label table."""

    where: str
    columns: dict[str, str]
    """Every named column but the patient, the label and the path."""
    patient: str = ""
    label: str = ""
    slide: str = ""
    path: str = ""


@dataclass(frozen=True)
class LabelTable:
    path: Path
    lines: list[Line]
    roles: dict[str, list[str]]
    """The headers that could be the patient's, the label's and so on. The first was taken."""
    errors: list[Finding]
    warnings: list[Finding]
    names_patients: bool
    """Whether it has a patient or a slide column. One that lists only images may be a sidecar."""

    def pass_over(self, other: "LabelTable", name: str, fix: str) -> None:
        """Warn that another table was not read. It is an error if that gives other labels."""
        labels = {line.patient: class_key(line.label) for line in self.lines if line.label}
        theirs = {line.patient: class_key(line.label) for line in other.lines if line.label}
        if unlike := [patient for patient, label in theirs.items() if labels.get(patient, label) != label]:
            self.errors.append(Finding(Kind.LAYOUT, f"{self.path} and {name} give different labels to", fix, unlike))
        else:
            self.warnings.append(Finding(Kind.NOTE, f"{self.path} was read, and not {name}"))


def read_table(path: Path, encoding: str | None, is_header: Callable[[list[str]], bool]) -> Table | None:
    """The first sheet that has such a header, and the rows below it."""
    return next(_tables(path, encoding, is_header), None)


def read_label_table(path: Path, reading: Reading | None = None, *, need_labels: bool = True) -> LabelTable:
    """A file with no usable header raises. Bad rows are listed in the result."""
    reading = reading or Reading(path.parent)
    spellings = {role: names.split() for role, names in _SPELLINGS.items()}
    for role, header in (("patient", reading.id_column), ("label", reading.label_column)):
        if header:  # A column that the user chose for one role plays no other.
            spellings = {other: [name for name in names if name != plain(header)] for other, names in spellings.items()}
            spellings[role] = [plain(header)]
    keys = ["patient"] if reading.id_column else ["patient", "slide", "path"]
    wanted = [{role, "label"} for role in keys]
    if not need_labels and (not reading.label_column or "label_column" in reading.inherited):
        wanted += [{role} for role in keys[:2]]
    for need in wanted:
        tables = _tables(path, reading.encoding, lambda cells: need <= roles_of(cells, spellings).keys())  # noqa: B023
        if first := next(tables, None):
            labels = _label_table(path, first, spellings)
            for other in tables:
                labels.pass_over(_label_table(path, other, spellings), f'its sheet "{other.sheet}"', _ONE_SHEET)
            return labels
    if "id_column" in reading.inherited and reading.id_column:  # Another laboratory may use a usual name for it.
        return read_label_table(path, replace(reading, id_column=None), need_labels=need_labels)
    raise InputError(_no_header(path, reading))


def _tables(path: Path, encoding: str | None, is_header: Callable[[list[str]], bool]) -> Iterator[Table]:
    for sheet in read_sheets(path, encoding):
        if header := next((cells for _, cells in islice(sheet.rows, _HEADER_ROWS) if is_header(cells)), None):
            yield _table(path, sheet, header)
            if sheet.name is None:  # A text file's other readings are the same table.
                return


def _table(path: Path, sheet: Sheet, header: list[str]) -> Table:
    width = len(header)
    rows = []
    for number, cells in sheet.rows:
        if cells != header:
            rows.append((number, cells + [""] * (width - len(cells))))
        if len(rows) > MAX_ROWS or len(rows) * max(len(cells), width) > MAX_CELLS:
            cause = f"{path} has over {MAX_ROWS:,} rows or {MAX_CELLS:,} cells"
            raise InputError(f"{cause}. Give one row for each patient or slide, with only the columns that matter.")
    if _has_row_names(rows, width):
        rows = [(number, cells[1:]) for number, cells in rows]
    errors = [Finding(Kind.UNUSABLE, f"{path}, {fault}") for fault in sheet.faults]
    for number in (number for number, cells in rows if any(cells[width:])):
        cause = f"{path}, row {number}: there are more cells than the header's {width}"
        errors.append(Finding(Kind.UNUSABLE, cause, "Put double quotes around a value that holds the separator."))
    warnings = [Finding(Kind.NOTE, f"{path} {sheet.note}")] if sheet.note else []
    fitting = [(number, cells[:width]) for number, cells in rows if not any(cells[width:])]
    return Table(sheet.name, header, fitting, errors, warnings)


def _has_row_names(rows: list[NumberedRow], width: int) -> bool:
    """R starts each row with its number or its id, and gives that column no cell in the header."""
    all_one_wider = all(len(cells) == width + 1 for _, cells in rows) and any(cells[-1] for _, cells in rows)
    like_names = all(cells[0].isdigit() or cells[0] in cells[1:] for _, cells in rows)
    return all_one_wider and like_names and len({cells[0] for _, cells in rows}) == len(rows) > 1


def roles_of(headers: list[str], spellings: Mapping[str, Sequence[str]]) -> dict[str, list[int]]:
    places = defaultdict(list)
    for index, header in enumerate(headers):
        places[plain(header)].append(index)
    roles = {role: [index for name in names for index in places[name]] for role, names in spellings.items()}
    return {role: indices for role, indices in roles.items() if indices}


def _label_table(path: Path, table: Table, spellings: dict[str, list[str]]) -> LabelTable:
    roles = roles_of(table.headers, spellings)
    errors, warnings = table.errors, table.warnings
    if not table.rows and not errors:
        errors.append(Finding(Kind.UNUSABLE, f"{path} has a header and no rows", "Add a row for each patient."))
    names_patients = "patient" in roles or any(plain(header).startswith("slide") for header in table.headers)
    if "patient" not in roles:
        roles["patient"] = roles.pop("slide")[:1] if "slide" in roles else roles["path"][:1]
        cause = f"{path} has no patient column, so each slide or image counts as a patient"
        fix = "If someone has two, add a patient_id column, or they may land on both sides of the split."
        warnings.append(Finding(Kind.NO_PATIENT_COLUMN, cause, fix))
    taken = {role: indices[0] for role, indices in roles.items()}
    columns = [tuple(cells[index] for _, cells in table.rows) for index in range(len(table.headers))]
    if len(set(columns[taken["patient"]])) > MAX_PATIENTS:
        raise InputError(f"{path} has over {MAX_PATIENTS:,} patient ids. Check --id-column, or keep fewer rows.")
    rivals = [(role, index) for role in ("patient", "label") for index in roles.get(role, [])]
    for role, rival in rivals:
        ours, theirs = columns[taken[role]], columns[rival]
        if ours == theirs or not any(theirs):
            continue
        first, second = table.headers[taken[role]], table.headers[rival]
        both = f'{path}: the columns "{first}" and "{second}" differ'
        same_classes = len(set(zip(ours, theirs, strict=True))) == len(set(ours)) == len(set(theirs))
        if plain(first) == plain(second):
            errors.append(Finding(Kind.UNUSABLE, f"{both}, and have one name", "Rename or remove one of them."))
        elif role == "label" and (same_classes or plain(first) == "label"):
            warnings.append(Finding(Kind.NOTE, both, "The first was read as the label; --label-column chooses."))
        elif role == "label":
            errors.append(Finding(Kind.LAYOUT, f"{both}, and either could be the label", "Give --label-column."))
    # Columns of one name that differ get their numbers, so that a flag must say which it means.
    versions = Counter(header for header, _ in set(zip(table.headers, columns, strict=True)))
    decisive = {taken.get(role) for role in ("patient", "label", "path")}
    named = {index: header for index, header in enumerate(table.headers) if header and index not in decisive}
    others = {f"{name} ({index + 1})" if versions[name] > 1 else name: index for index, name in named.items()}
    lines = []
    for number, cells in table.rows:
        stated = {role: cells[index] for role, index in taken.items()}
        lines.append(Line(f"{path}, row {number}", {name: cells[index] for name, index in others.items()}, **stated))
    headers = {role: [table.headers[index] for index in indices] for role, indices in roles.items()}
    return LabelTable(path, lines, headers, errors, warnings, names_patients)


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
    flag = reading.outcome.kind if reading.outcome.read_from else "label-column"
    whose = ", as the study's table had" if {"id_column", "label_column"} & set(reading.inherited) else ""
    return (
        f'{path}: no row names both a patient column ("{reading.id_column or "patient_id"}") and a label column '
        f'("{reading.label_column or "label"}"){whose}. The likeliest header is: {shown}.{"".join(notes)} '
        f"Add a header, or name the two columns with --id-column and --{flag}."
    )

"""Following the split that a cohort or a flag states, and asking about what only looks like one."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, combinations
from pathlib import Path

from raamil.cohort.findings import Finding, Kind
from raamil.cohort.layouts import FOLDER
from raamil.cohort.manifest import Manifest, Row
from raamil.cohort.patients import DEVELOPMENT, FOLDS, HOLDOUT, VALIDATION, Patient, all_values, side_named
from raamil.cohort.table_search import first_rows, tables_in
from raamil.errors import InputError, listed
from raamil.tables.values import class_key, plain, says_missing, words_in

_SPLIT_HEADERS = ("split", "datasplit", "splittraintest", "traintest")
_SET_HEADERS = ("set", "subset", "partition", "cohort", "dataset", "phase", "usage")
"""These are often a split, and as often something else."""
_FOLD_HEADERS = ("fold", "cvfold", "kfold", "foldid", "foldno", "foldnumber")
_LATER_COHORTS = {"external", "prospective", "temporal", "independent"}
_YES = {"1", "true", "t", "yes", "y", "x"}
_NO = {"0", "false", "f", "no", "n"}
_SAY_WHICH = (
    f"Name the test patients with --holdout-where COLUMN=VALUE (for a folder, {FOLDER}=NAME) or in a column "
    '"split". To pool everyone and let raamil draw the hold-out, give --ignore-split.'
)

Values = Mapping[str, Sequence[str]]
"""What a column, or the folders, say of each patient."""


@dataclass(frozen=True)
class _Statement:
    origin: str
    """As a message names it."""
    sides: Mapping[str, str] = field(default_factory=dict)
    doubt: str = ""
    """Why it is only suspected. It is empty if the split is stated."""
    errors: Sequence[Finding] = ()


def with_stated_split(
    manifest: Manifest, folders: Sequence[Path], holdout_where: Sequence[str] = (), ignore_split: bool = False
) -> Manifest:
    """With the cells ``split`` and ``fold`` as the user gives them. ``folders`` are the cohort's."""
    patients = [patient for patient in manifest.patients if patient.paths]
    if not patients:
        return manifest
    stated, errors = _followed([] if ignore_split else list(_statements(manifest, patients, folders)))
    sides = {name: side for statement in stated for name, side in statement.sides.items()}
    origins = [statement.origin for statement in stated]
    asked = set()
    if holdout_where:  # It answers every question. Patients who are plainly for testing stay held out.
        try:
            asked = _asked(patients, holdout_where)
        except InputError as error:
            return manifest.noting(errors=[Finding.of_error(error)])
        sides = {patient.id: DEVELOPMENT for patient in patients} | sides | dict.fromkeys(asked, HOLDOUT)
        errors = []
        origins.insert(0, f"--holdout-where {' '.join(holdout_where)}")
    free = [] if ignore_split else [patient for patient in patients if patient.id not in asked]
    folds = {patient.id: patient.fold for patient in free}
    if not manifest.literal:
        folds = _folds(free, sides, errors)

    def placed(row: Row) -> Row:
        split, fold = sides.get(row.patient_id, ""), folds.get(row.patient_id)
        return row if (split, fold) == (row.split, row.fold) else replace(row, split=split, fold=fold)

    return replace(manifest.filled(placed), split_by=" and ".join(origins)).noting(errors=errors)


def folders_above(patients: Sequence[Patient]) -> Values:
    """The folders between the cohort's top and each patient's own. A class's folder is left out."""
    parents = {patient.id: {os.path.abspath(path.parent) for path in patient.paths} for patient in patients}  # noqa: PTH100
    top = len(Path(os.path.commonpath(list(chain(*parents.values())) or ["."])).parts)
    found = {}
    for patient in patients:
        names: list[str] = []
        for parent in sorted(parents[patient.id]):
            parts = Path(parent).parts[top:]
            names += parts[: parts.index(patient.id)] if patient.id in parts else parts
        found[patient.id] = [name for name in dict.fromkeys(names) if class_key(name) != class_key(patient.label)]
    return found


def _followed(found: Sequence[_Statement]) -> tuple[list[_Statement], list[Finding]]:
    """The plain statements, if they agree. Where none names a test set, whatever looks like one is a question."""
    stated = [statement for statement in found if not statement.doubt]
    for one, other in combinations(stated, 2):
        if any(other.sides.get(name, side) != side for name, side in one.sides.items()):
            cause = f"The cohort states two splits: {one.origin} and {other.origin} hold out different patients"
            return [], [Finding(Kind.LAYOUT, cause, _SAY_WHICH)]
    errors = [error for statement in stated for error in statement.errors]
    if not any(HOLDOUT in statement.sides.values() for statement in stated):
        doubts = [f"{statement.origin} {statement.doubt}" for statement in found if statement.doubt]
        errors += [Finding(Kind.LAYOUT, f"Does the cohort state a split? {doubt}", _SAY_WHICH) for doubt in doubts]
    return stated, errors


def _statements(manifest: Manifest, patients: Sequence[Patient], folders: Sequence[Path]) -> Iterator[_Statement]:
    if manifest.literal:
        if sides := {patient.id: patient.side for patient in patients if patient.side}:
            yield _Statement(manifest.split_by, sides)
        return
    for header in dict.fromkeys(header for patient in patients for header in patient.columns):
        values = {p.id: [text for text in p.columns.get(header, ()) if not says_missing(text)] for p in patients}
        yield from _of_column(header, values)
    yield from _of_folders(folders_above(patients))
    like_tests = [p.id for p in patients if re.match(r"(?i)test(ing)?(?![a-z])", p.id) and not side_named(p.label)]
    if 1 < len(like_tests) < len(patients):
        answer = f"--holdout-where 'patient_id={like_tests[0][:4]}*'"
        yield _Statement("The ids", doubt=f"include {listed(like_tests, 3)}. If those are for testing, give {answer}")
    yield from _of_lists(manifest, patients, folders)


def _of_column(header: str, values: Values) -> Iterator[_Statement]:
    origin, name = f'the column "{header}"', plain(header)
    given = set(chain(*values.values()))
    keys, named = set(map(class_key, given)), set(map(side_named, given))
    is_about_sets = name.rstrip("0123456789") in (*_SPLIT_HEADERS, *_SET_HEADERS)
    doubt = _Statement(f'The column "{header}"', doubt=f"has the values {listed(sorted(given))}")
    if name in _SPLIT_HEADERS and given and (HOLDOUT in named or VALIDATION not in named):
        yield _of_names(origin, values, others="")
    elif HOLDOUT in named and named & {DEVELOPMENT, VALIDATION}:
        is_plain = None not in named and (DEVELOPMENT in named or is_about_sets or name.startswith("fold"))
        yield _of_names(origin, values, others="") if is_plain else doubt
    elif keys & _YES and keys <= _YES | _NO:
        yield from _of_switch(header, values)
    elif len(given) + any(not texts for texts in values.values()) > 1 and name not in _FOLD_HEADERS:
        only_test = keys <= {"test", "testing", "holdout", "hold-out"}
        trains_some = DEVELOPMENT in named and (VALIDATION in named or keys & _LATER_COHORTS)
        has_few_sets = name.startswith(("set", "split")) and len(keys) <= 3
        like_sets = named != {None} or keys == {"internal", "external"} or has_few_sets
        if only_test or trains_some or (like_sets and is_about_sets):
            yield doubt


def _of_switch(header: str, values: Values) -> Iterator[_Statement]:
    """``is_test`` states a split. A bare ``test`` or ``training`` may be a result, and ``valid`` is one."""
    side = side_named(header)
    answers = {name: {class_key(text) in _YES for text in texts} or {False} for name, texts in values.items()}
    if side is None or plain(header) == "valid" or set().union(*answers.values()) != {True, False}:
        return
    is_plain = re.match(r"is|in|for|used|h[eo]ld", plain(header)) or plain(header).endswith("set")
    if side == VALIDATION or not is_plain or any(len(answer) > 1 for answer in answers.values()):
        yield _Statement(f'The column "{header}"', doubt="says yes or no for each patient")
    else:
        sides = {name: HOLDOUT if answer == {side == HOLDOUT} else DEVELOPMENT for name, answer in answers.items()}
        yield _Statement(f'the column "{header}"', sides)


def _of_folders(above: Values) -> Iterator[_Statement]:
    values = {patient: [name for name in names if side_named(name)] for patient, names in above.items()}
    names = sorted(set(chain(*values.values())))
    named = set(map(side_named, names))
    if len(named) == 1 and all(values.values()):
        return
    if HOLDOUT in named:
        yield _of_names(f"the folders {listed(names)}", values, others="" if DEVELOPMENT in named else DEVELOPMENT)
    elif set(map(plain, names)) - {"valid"}:
        yield _Statement(f"The folders {listed(sorted(set(chain(*above.values()))))}", doubt="name no test set")
    elif pairs := _train_and_test_in_names(set(chain(*above.values()))):
        yield _Statement(f"The folders {listed(pairs)}", doubt="may hold a test set")


def _train_and_test_in_names(names: set[str]) -> list[str]:
    """Such as ``Lund test`` beside ``Lund`` or ``Lund train``."""
    rest = {name: tuple(word for word in words_in(name) if not side_named(word)) for name in names}
    tests = [name for name in names if HOLDOUT in map(side_named, words_in(name))]
    return sorted(name for name in tests if any(rest[other] == rest[name] for other in names.difference(tests)))


def _of_names(origin: str, values: Values, others: str) -> _Statement:
    """For values that name sides. ``others`` is the side of the patients who have none."""
    sides, errors = {}, []
    for patient, texts in values.items():
        named = {DEVELOPMENT if class_key(text) == "cv" else side_named(text) for text in texts}
        start = f'By {origin}, patient "{patient}"'
        if None in named:
            fix = f"Write {DEVELOPMENT} or {HOLDOUT}, or name the test set with --holdout-where COLUMN=VALUE."
            errors.append(Finding(Kind.LAYOUT, f'{start} has the split "{listed(texts)}"', fix))
        elif HOLDOUT in named and len(named) > 1:
            fix = "Keep each patient on one side of the split."
            errors.append(Finding(Kind.LAYOUT, f"{start} is under both {' and '.join(texts[:8])}", fix))
        elif named or others:
            sides[patient] = HOLDOUT if HOLDOUT in named else DEVELOPMENT
    return _Statement(origin, sides, errors=errors)


def _of_lists(manifest: Manifest, patients: Sequence[Patient], folders: Sequence[Path]) -> Iterator[_Statement]:
    """For a file such as ``splits_0.csv`` or ``test.txt`` that names some of the patients."""
    ids = {name for patient in patients for name in (patient.id, *(path.stem for path in patient.paths[:9]))}
    for path in tables_in(*folders):
        is_about_splits = side_named(path.stem) == HOLDOUT or {"split", "splits", "folds"} & set(words_in(path.stem))
        if is_about_splits and not (manifest.table and path.samefile(manifest.table)):
            with suppress(InputError):
                if len(ids.intersection(chain(*chain(*first_rows(path))))) > 1:
                    yield _Statement(str(path), doubt="lists patients, and is not the label table")


def _asked(patients: Sequence[Patient], terms: Sequence[str]) -> set[str]:
    """The patients who have any of the values. A term with no column is one more value of the column before it."""
    held, column = set[str](), None
    for term in terms:
        name, equals, value = term.partition("=")
        column, value = (name.strip(), value) if equals else (column, term)
        if not column or not value.strip():
            raise InputError(f'--holdout-where takes COLUMN=VALUE, such as site=Lund, and not "{term}".')
        values, wanted = _values(patients, column), class_key(value)
        given = set(chain(*values.values()))
        fitting = {text for text in given if class_key(text) == wanted}
        if not fitting and wanted.endswith("*"):
            fitting = {text for text in given if class_key(text).startswith(wanted[:-1])}
        if not fitting:
            raise InputError(
                f'--holdout-where: no patient has the {column} "{value}". Give one of: {listed(sorted(given), 20)}.'
            )
        held |= {patient for patient, texts in values.items() if not fitting.isdisjoint(texts)}
    return held


def _values(patients: Sequence[Patient], column: str) -> Values:
    if plain(column) not in {plain(header) for patient in patients for header in patient.columns}:
        if plain(column) == FOLDER:
            return folders_above(patients)
        if plain(column) == "patientid":
            return {patient.id: [patient.id] for patient in patients}
    return all_values(patients, column, "--holdout-where")


def _folds(patients: Sequence[Patient], sides: Mapping[str, str], errors: list[Finding]) -> dict[str, int | None]:
    """The fold column's. What is wrong with it is added to ``errors``."""
    headers = {plain(header): header for patient in patients for header in patient.columns}
    header = next((headers[name] for name in _FOLD_HEADERS if name in headers), "")
    written = {patient.id: set(map(_fold_key, patient.columns.get(header, ()))) - {""} for patient in patients}
    counts_from_one = set().union(*written.values()) == {str(number + 1) for number in range(FOLDS)}
    numbers = {str(number + counts_from_one): number for number in range(FOLDS)}
    folds: dict[str, int | None] = {}
    for patient, keys in written.items():
        start = f'By the column "{header}", patient "{patient}"'
        if len(keys) > 1 or not keys <= numbers.keys():
            fix = f"Give each patient one fold, from 0 to {FOLDS - 1}, or give --ignore-split."
            errors.append(Finding(Kind.LAYOUT, f'{start} has the fold "{listed(sorted(keys))}"', fix))
        elif keys and sides.get(patient) == HOLDOUT:
            fix = "Leave a hold-out patient's fold blank."
            errors.append(Finding(Kind.LAYOUT, f"{start} is in the hold-out and in a fold", fix))
        elif keys:
            folds[patient] = numbers[keys.pop()]
    return folds


def _fold_key(text: str) -> str:
    key = class_key(text).removeprefix("fold").lstrip("_")
    return "" if key in ("-1", "-", "none") or says_missing(text) or side_named(text) else key

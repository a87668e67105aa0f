"""Following the split that a user states. A plain statement is honoured, and an ambiguous one is an error."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path

from raamil.cohort.columns import column_values
from raamil.cohort.findings import Finding
from raamil.cohort.label_table import plain
from raamil.cohort.patients import DEVELOPMENT, FOLDS, HOLDOUT, JOINER, Cohort
from raamil.cohort.split_statements import FOLD_HEADERS, FOLDER, Statement, folders_above, statements
from raamil.cohort.words import side_named
from raamil.errors import InputError, listed
from raamil.tables.categories import class_key

_SAY_WHICH = (
    f"Name the test patients with --holdout-where COLUMN=VALUE (for a folder, {FOLDER}=NAME) or in a column "
    '"split". To pool everyone and let raamil draw the hold-out, give --ignore-split.'
)
_NO_FOLD = ("", "-1", "-", "na", "n/a", "#n/a", "nan", "none")


def with_stated_split(
    cohort: Cohort, folder: Path, holdout_where: Sequence[str] = (), ignore_split: bool = False
) -> Cohort:
    """The cohort in ``folder``, with each patient's ``side`` and ``fold`` as its user gives them."""
    if not cohort.patients:
        return cohort
    found = [] if ignore_split else statements(cohort, folder)
    followed, faults = _followed(found)
    sides = {name: side for statement in followed for name, side in statement.sides.items()}
    origins = [statement.origin for statement in followed]
    asked: set[str] = set()
    if holdout_where:  # It settles whatever was in doubt. Patients who are plainly for testing stay held out.
        try:
            asked, faults = _asked(cohort, holdout_where), []
        except InputError as error:
            return cohort.noting(faults=[Finding.of_error(error)])
        unnamed = {patient.id: DEVELOPMENT for patient in cohort.patients}
        sides = unnamed | sides | dict.fromkeys(asked, HOLDOUT)
        origins.insert(0, f"--holdout-where {' '.join(holdout_where)}")
    folds, bad_folds = ({}, []) if ignore_split else _folds(cohort, sides, asked)
    patients = tuple(replace(p, side=sides.get(p.id), fold=folds.get(p.id)) for p in cohort.patients)
    return replace(cohort, patients=patients, split_by=" and ".join(origins)).noting(faults=[*faults, *bad_folds])


def _followed(found: Sequence[Statement]) -> tuple[list[Statement], list[Finding]]:
    """The plain statements, if they agree. Where there is none, whatever seems to be one is an error."""
    followed = [statement for statement in found if not statement.doubt]
    for one, other in combinations(followed, 2):
        if any(other.sides.get(name, side) != side for name, side in one.sides.items()):
            cause = f"The cohort states two splits: {one.origin} and {other.origin} hold out different patients"
            return [], [Finding("unclear split", cause, _SAY_WHICH)]
    faults = [fault for statement in followed for fault in statement.faults]
    if not any(HOLDOUT in statement.sides.values() for statement in followed):
        for statement in found:
            if statement.doubt:
                cause = f"The cohort seems to state a split, but not plainly: {statement.origin} {statement.doubt}"
                faults.append(Finding("unclear split", cause, _SAY_WHICH))
    return followed, faults


def _asked(cohort: Cohort, terms: Sequence[str]) -> set[str]:
    """The patients who have any of the values. A term with no column is one more value of the column before it."""
    held, column = set[str](), None
    for term in terms:
        name, equals, value = term.partition("=")
        column, value = (name.strip(), value) if equals else (column, term)
        if not column or not value.strip():
            raise InputError(f'--holdout-where takes COLUMN=VALUE, such as site=Lund, and not "{term}".')
        owners = defaultdict(set)
        for patient, values in _values(cohort, column).items():
            for each in filter(None, values):
                owners[each].add(patient)
        fitting = [patients for each, patients in owners.items() if class_key(each) == class_key(value)]
        if not fitting:
            raise InputError(
                f'--holdout-where: no patient has the {column} "{value}". Give one of: {listed(sorted(owners), 20)}.'
            )
        held = held.union(*fitting)
    return held


def _values(cohort: Cohort, column: str) -> Mapping[str, Sequence[str]]:
    headers = {plain(header) for patient in cohort.patients for header in patient.columns}
    if plain(column) == FOLDER and FOLDER not in headers:
        return folders_above(cohort.patients)
    values = column_values(cohort.patients, column, "--holdout-where")
    return {patient: value.split(JOINER) for patient, value in values.items()}


def _folds(cohort: Cohort, sides: Mapping[str, str], asked: set[str]) -> tuple[dict[str, int], list[Finding]]:
    """The fold column's. Those whom ``--holdout-where`` has ``asked`` for leave their folds."""
    headers = {plain(header): header for patient in cohort.patients for header in patient.columns}
    header = next((headers[name] for name in FOLD_HEADERS if name in headers), "")
    written = {p.id: set(map(_fold_key, p.columns.get(header, "").split(JOINER))) - {""} for p in cohort.patients}
    counts_from_one = set().union(*written.values()) == {str(number + 1) for number in range(FOLDS)}
    numbers = {str(number + counts_from_one): number for number in range(FOLDS)}
    folds, faults = {}, []
    for patient in cohort.patients:
        own = written[patient.id]
        if not own or patient.id in asked:
            continue
        who = f'{cohort.rows_of(patient)}: patient "{patient.id}"'
        if len(own) > 1 or not own <= numbers.keys():
            fix = f"Give each patient one fold, from 0 to {FOLDS - 1}, or give --ignore-split."
            faults.append(Finding("unknown fold", f'{who} has the fold "{patient.columns[header]}"', fix))
        elif sides.get(patient.id) == HOLDOUT:
            fix = "Leave a hold-out patient's fold blank."
            faults.append(Finding("held out and in a fold", f"{who} is in the hold-out and in a fold", fix))
        else:
            folds[patient.id] = numbers[own.pop()]
    return folds, faults


def _fold_key(text: str) -> str:
    key = class_key(text).removeprefix("fold").lstrip("_")
    return "" if key in _NO_FOLD or side_named(text) else key

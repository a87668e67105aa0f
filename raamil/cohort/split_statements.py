"""The ways in which a cohort can say who its test patients are: a column, folders, the ids, or a list of its own."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

from raamil.cohort.findings import Finding
from raamil.cohort.label_table import plain
from raamil.cohort.patients import DEVELOPMENT, HOLDOUT, JOINER, Cohort, Patient
from raamil.cohort.spellings import means_missing
from raamil.cohort.table_search import tables_in
from raamil.cohort.words import VALIDATION, side_named, sides_in, words_in
from raamil.errors import InputError, listed
from raamil.tables.categories import class_key
from raamil.tables.spreadsheets import read_sheets

SPLIT_HEADERS = ("split", "datasplit", "partition", "subset", "splittraintest", "traintest")
FOLD_HEADERS = ("fold", "cvfold", "kfold", "foldid", "foldno", "foldnumber")
FOLDER = "folder"
"""What ``--holdout-where`` calls the folders that a patient lies in."""

_YES, _NO = {"1", "true", "t", "yes", "y", "x"}, {"0", "false", "f", "no", "n"}
_ABOUT_SPLITS = {"split", "splits", "partition", "fold", "folds", "cv"}
_ROWS_SEARCHED = 5000

Values = Mapping[str, Sequence[str]]
"""What a column, or the folders, say of each patient."""


@dataclass(frozen=True)
class Statement:
    """One thing that states a split, or seems to."""

    origin: str
    """As a message names it."""
    sides: Mapping[str, str] = field(default_factory=dict)
    doubt: str = ""
    """Why it cannot be followed. It is empty if the statement is plain."""
    faults: Sequence[Finding] = ()


def statements(cohort: Cohort, folder: Path) -> list[Statement]:
    headers = dict.fromkeys(header for patient in cohort.patients for header in patient.columns)
    found = [_of_column(cohort, header) for header in headers]
    found += [_of_folders(cohort), _of_ids(cohort), *_of_lists(cohort, folder)]
    return [statement for statement in found if statement]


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


def _of_column(cohort: Cohort, header: str) -> Statement | None:
    cells = {patient.id: patient.columns.get(header, "") for patient in cohort.patients}
    given = {text for cell in set(cells.values()) for text in cell.split(JOINER) if text and not means_missing(text)}
    values = {name: [text for text in cell.split(JOINER) if text in given] for name, cell in cells.items()}
    origin, words = f'the column "{header}"', set(words_in(header))
    named = {side_named(text) for text in given}
    if plain(header) in SPLIT_HEADERS and ((given and VALIDATION not in named) or HOLDOUT in named):
        return _of_split_column(cohort, origin, values)
    if given and None not in named:
        return _of_names(cohort, origin, values, named)
    if plain(header) in FOLD_HEADERS:
        return None
    keys = set(map(class_key, given))
    if sides_in(header) and keys and keys <= _YES | _NO:
        return _of_switch(header, values)
    has_both_sides = {DEVELOPMENT, HOLDOUT} <= {side for text in given for side in sides_in(text)}
    about_splits = bool(words & _ABOUT_SPLITS) or plain(header) in ("set", *SPLIT_HEADERS)
    has_few_values = 1 < len(keys) <= 10 and not any("." in key for key in keys)
    if (has_both_sides and len(keys) <= 20) or (about_splits and has_few_values) or keys == {"internal", "external"}:
        return Statement(origin, doubt=f"has the values {listed(sorted(given))}")
    return None


def _of_split_column(cohort: Cohort, origin: str, values: Values) -> Statement:
    """A column that is called the split may leave patients for raamil to place, and may hold nothing but sides."""
    faults = [
        Finding(
            "unknown side",
            f'{cohort.rows_of(patient)}: patient "{patient.id}" has the split "{text}"',
            f"Write {DEVELOPMENT} or {HOLDOUT}, or name the test set with --holdout-where COLUMN=VALUE.",
        )
        for patient in cohort.patients
        for text in values[patient.id]
        if side_named(text) is None
    ]
    sides, divided = _sides(cohort, origin, values)
    return Statement(origin, sides, faults=[*faults, *divided])


def _of_names(cohort: Cohort, origin: str, values: Values, named: set[str | None]) -> Statement | None:
    """For values that all name a side. Those with none are in development, if only the test set is named."""
    sides, faults = _sides(cohort, origin, values)
    if HOLDOUT in named:
        unnamed = {} if DEVELOPMENT in named else dict.fromkeys(values, DEVELOPMENT)
        return Statement(origin, unnamed | sides, faults=faults)
    if len(named) == 1 and len(sides) == len(values):
        return None
    return Statement(origin, doubt=f"has {listed(sorted(set(chain(*values.values()))))}, and no test set")


def _sides(cohort: Cohort, origin: str, values: Values) -> tuple[dict[str, str], list[Finding]]:
    sides, faults = {}, []
    for patient in cohort.patients:
        held = {side == HOLDOUT for side in map(side_named, values[patient.id]) if side}
        if len(held) == 1:
            sides[patient.id] = HOLDOUT if held.pop() else DEVELOPMENT
        elif held:
            cause = f'By {origin}, patient "{patient.id}" is under both {" and ".join(values[patient.id][:8])}'
            faults.append(Finding("both sides", cause, "Keep each patient on one side of the split."))
    return sides, faults


def _of_switch(header: str, values: Values) -> Statement | None:
    """For a column of yes and no, such as ``is_test``."""
    side, origin = side_named(header), f'the column "{header}"'
    answers = {name: {class_key(text) in _YES for text in texts} or {False} for name, texts in values.items()}
    # In "HPV test", the word is about something else.
    if set().union(*answers.values()) != {True, False} or (side is None and "test" in words_in(header)[1:]):
        return None
    # A column called just "test" or "train" may hold a result.
    if side not in (DEVELOPMENT, HOLDOUT) or plain(header) == "test" or any(len(one) > 1 for one in answers.values()):
        return Statement(origin, doubt="says yes or no for each patient")
    held = {side == HOLDOUT}
    return Statement(origin, {name: HOLDOUT if one == held else DEVELOPMENT for name, one in answers.items()})


def _of_folders(cohort: Cohort) -> Statement | None:
    above = folders_above(cohort.patients)
    names = set(chain(*above.values()))
    plainly = {name for name in names if side_named(name)}
    if plainly:
        values = {patient: [name for name in own if name in plainly] for patient, own in above.items()}
        return _of_names(cohort, f"the folders {listed(sorted(plainly))}", values, set(map(side_named, plainly)))
    if suggestive := sorted(name for name in names if HOLDOUT in sides_in(name)):
        everyone = all(set(own) & set(suggestive) for own in above.values())
        return None if everyone else Statement(f"the folders {listed(suggestive)}", doubt="may hold a test set")
    return None


def _of_ids(cohort: Cohort) -> Statement | None:
    """For ids such as ``test_001`` beside ``normal_001``."""
    held = [
        patient.id
        for patient in cohort.patients
        if (words := words_in(patient.id)) and side_named(words[0]) == HOLDOUT and not sides_in(patient.label)
    ]
    if not 1 < len(held) < len(cohort.patients):
        return None
    sides = {patient.id: DEVELOPMENT for patient in cohort.patients} | dict.fromkeys(held, HOLDOUT)
    return Statement(f'ids such as "{held[0]}"', sides)


def _of_lists(cohort: Cohort, folder: Path) -> Iterator[Statement]:
    """For a file such as ``splits_0.csv`` or ``test.txt`` that names some of the patients."""
    ids = {patient.id for patient in cohort.patients}
    ids |= {path.stem for patient in cohort.patients if len(patient.paths) == 1 for path in patient.paths}
    for path in tables_in(folder):
        is_about_splits = HOLDOUT in sides_in(path.stem) or not _ABOUT_SPLITS.isdisjoint(words_in(path.stem))
        if is_about_splits and not (cohort.table and path.samefile(cohort.table)):
            with suppress(InputError):
                rows = chain(*(islice(sheet.rows, _ROWS_SEARCHED) for sheet in read_sheets(path)))
                if len(ids & {cell for _, cells in rows for cell in cells}) > 1:
                    yield Statement(str(path), doubt="lists patients, and is not the label table")

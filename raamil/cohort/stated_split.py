"""Following the split that a cohort or a flag states, and asking about what only looks like one."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from raamil.cohort.findings import Finding, Kind
from raamil.cohort.layouts import FOLDER
from raamil.cohort.manifest import Manifest
from raamil.cohort.patients import DEVELOPMENT, FOLDS, HOLDOUT, VALIDATION, Patient, all_values, headers_of, side_named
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
    values: Values
    """Names of sides."""


def with_stated_split(
    manifest: Manifest,
    folders: Sequence[Path],
    holdout_where: Sequence[str] = (),
    ignore_split: bool = False,
    any_folds: bool = False,
) -> Manifest:
    """With the cells ``split`` and ``fold`` as the user gives them. ``folders`` are the cohort's.

    A study has five folds, and with ``any_folds`` there may be any number.
    """
    patients = [patient for patient in manifest.patients if patient.paths]
    if not patients:
        return manifest
    signs = [] if ignore_split else list(_signs(manifest, patients, folders))
    stated = [sign for sign in signs if isinstance(sign, _Statement)]
    origins = [statement.origin for statement in stated]
    sides, errors = _sides(stated)
    if HOLDOUT not in sides.values() and not errors:  # Where nothing names a test set, what looks like one is asked.
        doubts = (sign for sign in signs if isinstance(sign, str))
        errors = [Finding(Kind.LAYOUT, f"Does the cohort state a split? {doubt}", _SAY_WHICH) for doubt in doubts]
    try:
        asked = _asked(patients, holdout_where)
    except InputError as error:
        return manifest.noting(errors=[Finding.of_error(error)])
    if asked:  # It answers every question. Patients who are plainly for testing stay held out.
        sides = {patient.id: DEVELOPMENT for patient in patients} | sides | dict.fromkeys(asked, HOLDOUT)
        errors = []
        origins.insert(0, f"--holdout-where {' '.join(holdout_where)}")
    in_folds = [] if ignore_split else [patient for patient in patients if patient.id not in asked]
    folds, faults = _folds(manifest, in_folds, sides, any_folds)
    placed = manifest.filled(lambda r: replace(r, split=sides.get(r.patient_id, ""), fold=folds.get(r.patient_id)))
    return replace(placed, split_by=" and ".join(origins)).noting(errors=[*errors, *faults])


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


def _sides(stated: Sequence[_Statement]) -> tuple[dict[str, str], list[Finding]]:
    sides, errors = dict[str, str](), []
    for statement in stated:
        for patient, texts in statement.values.items():
            named = {DEVELOPMENT if class_key(text) == "cv" else side_named(text) for text in texts}
            side = HOLDOUT if HOLDOUT in named else DEVELOPMENT
            start = f'By {statement.origin}, patient "{patient}"'
            if None in named:
                fix = f"Write {DEVELOPMENT} or {HOLDOUT}, or name the test set with --holdout-where COLUMN=VALUE."
                errors.append(Finding(Kind.LAYOUT, f'{start} has the split "{listed(texts)}"', fix))
            elif side == HOLDOUT and len(named) > 1:
                fix = "Keep each patient on one side of the split."
                errors.append(Finding(Kind.LAYOUT, f"{start} is under both {' and '.join(texts[:8])}", fix))
                sides[patient] = HOLDOUT  # For when --holdout-where answers it.
            elif named and sides.setdefault(patient, side) != side:
                cause = f"The cohort states two splits that differ: {listed(each.origin for each in stated)}"
                return {}, [Finding(Kind.LAYOUT, cause, _SAY_WHICH)]
    return sides, errors


def _signs(manifest: Manifest, patients: Sequence[Patient], folders: Sequence[Path]) -> Iterator[_Statement | str]:
    """What states a split; and in words, what only looks like one."""
    if manifest.literal:
        values = {name: sorted({row.split for row in bag} - {""}) for name, bag in manifest.bags.items()}
        yield from [_Statement('the manifest\'s column "split"', values)] if any(values.values()) else ()
        return
    for header in headers_of(patients):
        values = {p.id: [text for text in p.columns.get(header, ()) if not says_missing(text)] for p in patients}
        yield from _of_column(header, values)
    yield from _of_folders(folders_above(patients))
    like_tests = [p.id for p in patients if re.match(r"(?i)test(ing)?(?![a-z])", p.id) and not side_named(p.label)]
    if 1 < len(like_tests) < len(patients):
        answer = f"--holdout-where 'patient_id={like_tests[0][:4]}*'"
        yield f"The ids include {listed(like_tests, 3)}. If those are for testing, give {answer}"
    yield from _of_lists(manifest, patients, folders)


def _of_column(header: str, values: Values) -> Iterator[_Statement | str]:
    name = plain(header)
    given = set(chain(*values.values()))
    keys, named = set(map(class_key, given)), set(map(side_named, given))
    is_about_sets = name.rstrip("0123456789") in (*_SPLIT_HEADERS, *_SET_HEADERS)
    statement = _Statement(f'the column "{header}"', values)
    doubt = f'The column "{header}" has the values {listed(sorted(given))}'
    varies = len(given) + (not all(values.values())) > 1
    if name in _SPLIT_HEADERS and given and (HOLDOUT in named or VALIDATION not in named):
        yield statement
    elif HOLDOUT in named and named & {DEVELOPMENT, VALIDATION}:
        is_plain = None not in named and (DEVELOPMENT in named or is_about_sets or name.startswith("fold"))
        yield statement if is_plain else doubt
    elif keys & _YES and keys <= _YES | _NO:
        # is_test states a split. A bare "test" or "training" may be a result, and "valid" is one.
        side = side_named(header)
        if side and name != "valid" and (keys & _NO or not all(values.values())):
            sides = {True: side, False: DEVELOPMENT if side == HOLDOUT else HOLDOUT}
            values = {p: [sides[class_key(text) in _YES] for text in texts or ["no"]] for p, texts in values.items()}
            is_plain = side != VALIDATION and bool(re.match(r"is|in|for|used|h[eo]ld|.*set$", name))
            yield _Statement(statement.origin, values) if is_plain else doubt
    elif varies and name not in _FOLD_HEADERS:
        only_test = keys <= {"test", "testing", "holdout", "hold-out"}
        trains_some = DEVELOPMENT in named and (VALIDATION in named or keys & _LATER_COHORTS)
        has_few_sets = name.startswith(("set", "split")) and len(keys) <= 3
        like_sets = named != {None} or keys == {"internal", "external"} or has_few_sets
        if only_test or trains_some or (like_sets and is_about_sets):
            yield doubt


def _of_folders(above: Values) -> Iterator[_Statement | str]:
    values = {patient: [name for name in names if side_named(name)] for patient, names in above.items()}
    folders = set(chain(*above.values()))
    names = sorted(filter(side_named, folders))
    named = set(map(side_named, names))
    if len(named) == 1 and all(values.values()):
        return
    # Such as "Lund test" beside "Lund" or "Lund train".
    rests = Counter(tuple(word for word in words_in(name) if not side_named(word)) for name in folders)
    tests = (words_in(name) for name in folders if HOLDOUT in map(side_named, words_in(name)))
    has_a_twin = any(rests[tuple(word for word in words if not side_named(word))] > 1 for words in tests)
    if HOLDOUT in named:
        others = [] if DEVELOPMENT in named else [DEVELOPMENT]
        yield _Statement(f"the folders {listed(names)}", {name: texts or others for name, texts in values.items()})
    elif has_a_twin or set(map(plain, names)) - {"valid"}:
        yield f"The folders {listed(sorted(folders))} may hold a test set"


def _of_lists(manifest: Manifest, patients: Sequence[Patient], folders: Sequence[Path]) -> Iterator[str]:
    """For a file such as ``splits_0.csv`` or ``test.txt`` that names some of the patients."""
    ids = {name for patient in patients for name in (patient.id, *(path.stem for path in patient.paths[:9]))}
    for path in tables_in(*folders):
        is_about_splits = side_named(path.stem) == HOLDOUT or {"split", "splits", "folds"} & set(words_in(path.stem))
        if is_about_splits and not (manifest.table and path.samefile(manifest.table)):
            with suppress(InputError):
                if len(ids.intersection(chain(*chain(*first_rows(path))))) > 1:
                    yield f"{path} lists patients, and is not the label table"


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
    if plain(column) not in map(plain, headers_of(patients)):
        if plain(column) == FOLDER:
            return folders_above(patients)
        if plain(column) == "patientid":
            return {patient.id: [patient.id] for patient in patients}
    return all_values(patients, column, "--holdout-where")


def _folds(
    manifest: Manifest, patients: Sequence[Patient], sides: Mapping[str, str], any_folds: bool
) -> tuple[dict[str, int], list[Finding]]:
    headers = {plain(header): header for header in headers_of(patients)}
    header = next((headers[name] for name in _FOLD_HEADERS if name in headers), "fold")
    written = {patient.id: set(map(_fold_key, patient.columns.get(header, ()))) - {""} for patient in patients}
    if manifest.literal:
        written = {name: {str(row.fold) for row in manifest.bags[name] if row.fold is not None} for name in written}
    given = sorted(set().union(*written.values()), key=lambda key: (len(key), key))
    are_folds = any_folds or given == [str(number + 1) for number in range(FOLDS)]
    numbers = {key: number for number, key in enumerate(given if are_folds else map(str, range(FOLDS)))}
    folds, errors = {}, []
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
    return folds, errors


def _fold_key(text: str) -> str:
    key = class_key(text).removeprefix("fold").lstrip("_")
    return "" if key in ("-1", "-", "none") or says_missing(text) or side_named(text) else key

"""Dealing patients to the hold-out and to five folds, stratified by their outcome."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from raamil.cohort.findings import Finding, Kind
from raamil.cohort.manifest import Cohort
from raamil.cohort.patients import DEVELOPMENT, FOLDS, HOLDOUT, HOLDOUT_SHARE, SEVERAL, Patient, all_values
from raamil.cohort.people import connected
from raamil.errors import InputError, listed
from raamil.files import fingerprint
from raamil.tables.values import Numbers

MAX_CLASSES = 100
_PLACES = (*range(FOLDS), None)
_SHARES = np.array([*[(1 - HOLDOUT_SHARE) / FOLDS] * FOLDS, HOLDOUT_SHARE])
_ATTEMPTS = 10
_FOR_NUMBERS = "They are numbers: give --continuous COLUMN for a value, or --survival TIME COLUMN=VALUE for a time."

Assignment = Mapping[str, int | None]
"""Patient id to fold, with ``None`` for the hold-out."""


@dataclass(frozen=True)
class Earlier:
    """Where earlier studies put a cohort's patients."""

    drawn: Assignment = field(default_factory=dict)
    """By raamil's own choice."""
    stated: Assignment = field(default_factory=dict)
    """On the side that a user gave them."""


@dataclass(frozen=True)
class Split:
    folds: Assignment
    stated: frozenset[str] = frozenset()
    """The patients whose side a user gave, now or in an earlier study."""
    faults: tuple[Finding, ...] = ()
    caveats: tuple[Finding, ...] = ()


@dataclass
class _Given:
    """What is settled before anyone is dealt."""

    sides: dict[str, str]
    folds: dict[str, int]


def draw_split(cohort: Cohort, seed: int, earlier: Earlier | None = None, folds_by: str | None = None) -> Split:
    """Place each patient where the user says, or said; else where they were before; else where there is most need.

    Whoever may be one person gets one place, and with ``folds_by`` so do those who share a value in that column.
    Patients are dealt in the order of a hash of the seed and their id, so row order decides nothing.
    """
    earlier = earlier or Earlier()
    patients = by_strata(cohort, seed)
    ids = {patient.id for patient in patients}
    people = [group for names in cohort.linked if len(group := sorted(ids.intersection(names))) > 1]
    now, note = _stated_now(patients)
    given = _settled(people, now, earlier)
    straddling: list[str] = []
    try:
        if len(cohort.classes) > min(max(20, len(cohort.patients) / FOLDS), MAX_CLASSES):
            fix = _FOR_NUMBERS if Numbers.of(cohort.classes) else "Check --label-column."
            raise InputError(f"{len(cohort.classes)} classes are too many for {len(ids)} patients. {fix}")
        if folds_by and patients:
            # A split that raamil drew gives way to the groups that the user asks for.
            by_users = _settled(people, now, Earlier(stated=earlier.stated))
            dealt, straddling = _deal_groups(patients, folds_by, people, by_users, seed)
            with suppress(InputError):
                as_before, parted = _deal_groups(patients, folds_by, people, given, seed)
                dealt = dealt if parted else as_before
        else:
            dealt = _deal_patients(patients, people, given)
    except InputError as error:
        return Split({patient.id: 0 for patient in cohort.patients}, faults=(Finding.of_error(error),))
    folds = {patient.id: dealt[patient.id] for patient in cohort.patients if patient.label}
    caveats = [Finding(Kind.NOTE, note)] if note else []
    caveats += _against_earlier(now, earlier, ids)
    if straddling:
        cause = f"--folds-by {folds_by}: {listed(straddling)} each have patients on both sides of the split as stated"
        fix = "The folds keep each group together, and the hold-out is no test of unseen groups."
        caveats.append(Finding(Kind.GROUPS_ON_BOTH_SIDES, cause, fix))
    faults, gaps = _check(cohort, folds, people, folds_by)
    stated = frozenset(ids & {*now.sides, *earlier.stated})
    return Split(folds, stated, (*_parted(people, now), *faults), (*caveats, *gaps))


def by_strata(cohort: Cohort, seed: int) -> list[Patient]:
    """The labelled patients in the order of dealing, each with their stratum for a label."""
    strata = cohort.manifest.strata
    patients = [replace(p, label=strata.get(p.id, p.label)) for p in cohort.patients if p.label]
    return sorted(patients, key=lambda patient: fingerprint([seed, patient.id]))


def _stated_now(patients: Sequence[Patient]) -> tuple[_Given, str]:
    """What this cohort states, and a note on what it leaves open."""
    sides = {p.id: p.side for p in patients if p.side is not None}
    folds = {p.id: p.fold for p in patients if p.fold is not None}
    note = ""
    if sides:
        sides = dict.fromkeys(folds, DEVELOPMENT) | sides
        if blank := len(patients) - len(sides):
            note = f"{blank} patients have a blank split, and were given a side at random"
    elif 0 < len(folds) < len(patients):
        sides = {p.id: _side(p.fold) for p in patients}
        note = f"With no split column, the {len(patients) - len(folds)} patients in no fold are the hold-out"
    elif folds:
        note = "With no split column and everyone in a fold, a fifth leave their folds for the hold-out"
    return _Given(sides, folds), note


def _against_earlier(now: _Given, earlier: Earlier, ids: set[str]) -> Iterator[Finding]:
    before = {name: _side(fold) for name, fold in {**earlier.drawn, **earlier.stated}.items()}
    if moved := sum(before.get(name, side) != side for name, side in now.sides.items()):
        yield Finding(Kind.MOVED, f"The stated split moves {moved} patients from their side in an earlier study")
    if kept := sum(fold is None for name, fold in earlier.stated.items() if name in ids and name not in now.sides):
        cause = f"{kept} patients are held out because an earlier study was told that they are for testing"
        yield Finding(Kind.NOTE, cause, "--ignore-split pools them with the others.")


def _side(fold: int | None) -> str:
    return HOLDOUT if fold is None else DEVELOPMENT


def _parted(people: Sequence[Sequence[str]], now: _Given) -> Iterator[Finding]:
    fix = (
        "One person on both sides inflates the figures. Give them one side and fold, or give --ignore-split. If they "
        "are different people, remove each copied file, and tell them apart in a column person_id."
    )
    for names in people:
        if any(len({given[name] for name in names if name in given}) > 1 for given in (now.sides, now.folds)):
            yield Finding(Kind.LAYOUT, "These patients may be one person, and the stated split parts them", fix, names)


def _settled(people: Sequence[Sequence[str]], now: _Given, earlier: Earlier) -> _Given:
    """Each person's side and fold, from the highest authority that gives one."""
    sides = {name: _side(fold) for name, fold in {**earlier.drawn, **earlier.stated}.items()} | now.sides
    folds = {name: fold for name, fold in {**earlier.drawn, **earlier.stated}.items() if fold is not None} | now.folds
    for names in people:
        # A test patient is never trained on. Otherwise, someone who was trained on cannot be held out.
        ranked = [
            *(now.sides[name] for name in names if name in now.sides),
            *(HOLDOUT for name in names if earlier.stated.get(name, 0) is None),
            *sorted((sides[name] for name in names if name in sides), key=HOLDOUT.__eq__),
        ]
        sides |= dict.fromkeys(names, ranked[0]) if ranked else {}
        known = [given[name] for given in (now.folds, folds) for name in names if name in given]
        folds |= dict.fromkeys(names, known[0]) if known else {}
    return _Given(sides, folds)


def _deal_patients(patients: list[Patient], people: list[list[str]], given: _Given) -> dict[str, int | None]:
    """One patient stands for each person, and the others follow."""
    leaders = {name: names[0] for names in people for name in names[1:]}
    dealt = [patient for patient in patients if patient.id not in leaders]
    _deal_sides(dealt, given.sides)
    _deal_folds([patient for patient in dealt if given.sides[patient.id] == DEVELOPMENT], given.folds)
    folds = {p.id: given.folds[p.id] if given.sides[p.id] == DEVELOPMENT else None for p in dealt}
    return folds | {name: folds[leader] for name, leader in leaders.items()}


def _deal_sides(patients: list[Patient], sides: dict[str, str]) -> None:
    sizes = Counter(patient.label for patient in patients)
    held = Counter(patient.label for patient in patients if sides.get(patient.id) == HOLDOUT)
    waiting = {label: [p for p in patients if p.label == label and p.id not in sides] for label in sizes}
    target = math.ceil(round(HOLDOUT_SHARE * len(patients), 9))

    def shortfall(label: str) -> tuple[bool, float]:
        return held[label] == 0, target * sizes[label] / len(patients) - held[label]

    while able := [label for label in sizes if waiting[label] and sizes[label] - held[label] > FOLDS]:
        label = max(able, key=shortfall)
        if held.total() >= target and held[label]:
            break
        sides[waiting[label].pop().id] = HOLDOUT
        held[label] += 1
    for patient in patients:
        sides.setdefault(patient.id, DEVELOPMENT)


def _deal_folds(development: list[Patient], folds: dict[str, int]) -> None:
    by_class = Counter((patient.label, folds[patient.id]) for patient in development if patient.id in folds)
    sizes = Counter(folds[patient.id] for patient in development if patient.id in folds)
    # Class by class, in the order of their first patients: what a class is called decides nothing.
    for label in dict.fromkeys(patient.label for patient in development):
        for patient in development:
            if patient.label == label and patient.id not in folds:
                fold = folds[patient.id] = min((by_class[label, f], sizes[f], f) for f in range(FOLDS))[-1]
                by_class[label, fold] += 1
                sizes[fold] += 1


def group_numbers(patients: Sequence[Patient], people: Iterable[Sequence[str]], column: str | None) -> dict[str, int]:
    """By patient. One person has one number, and so do those who share a value in the column."""
    values = all_values(patients, column, "--folds-by") if column else {}
    if blank := sorted(name for name, value in values.items() if not value or SEVERAL in value):
        cause = f"--folds-by {column}: the patients {listed(blank)} have no {column}, or several"
        raise InputError(f"{cause}. Give each one, or remove their rows.")
    # A patient whose files have two values joins those two groups into one.
    links = [[p.id, *(f"{column}={text}" for text in values.get(p.id, ()))] for p in patients]
    return {name: number for number, names in enumerate(connected([*links, *people])) for name in names}


def _deal_groups(
    patients: list[Patient], column: str, people: list[list[str]], given: _Given, seed: int
) -> tuple[Assignment, list[str]]:
    """Each patient's place, and the groups that are on both sides: nobody leaves the side that they are given."""
    numbers = group_numbers(patients, people, column)
    values = all_values(patients, column, "--folds-by")
    groups = defaultdict(list)
    for patient in patients:
        groups[numbers[patient.id]].append(patient)
    free = {key: [p for p in group if given.sides.get(p.id) != HOLDOUT] for key, group in groups.items()}
    folds = given.folds  # An earlier study's are kept only if they too keep each group together.
    if any(len({folds[p.id] for p in group if p.id in folds}) > 1 for group in free.values()):
        folds = {patient.id: patient.fold for patient in patients if patient.fold is not None}

    lots: list[tuple[list[Patient], Sequence[int]]] = []  # Who goes to one place, and which they may go to.
    straddling = []
    for key, group in groups.items():
        name = values[group[0].id][0]
        held = [patient for patient in group if given.sides.get(patient.id) == HOLDOUT]
        fixed = sorted({folds[patient.id] for patient in free[key] if patient.id in folds})
        if len(fixed) > 1:
            raise InputError(f'--folds-by: the table puts "{name}" in folds {listed(fixed)}. Remove its fold column.')
        if not any(given.sides.get(patient.id) == DEVELOPMENT for patient in group):
            lots.append((group, [FOLDS] if held else [*(fixed or range(FOLDS)), FOLDS]))
            continue
        lots.append((free[key], fixed or range(FOLDS)))
        if held:
            lots.append((held, [FOLDS]))
            straddling.append(name)
    if len(lots) <= FOLDS or sum(min(allowed) < FOLDS for _, allowed in lots) < FOLDS:
        raise InputError(
            f"--folds-by {column}: {len(groups)} groups ({listed(sorted(set().union(*values.values())))}) cannot fill "
            "five folds and a hold-out. Use a finer column, or see these groups' figures with --subgroups."
        )
    places = zip(lots, _balanced(lots, seed), strict=True)
    return {patient.id: _PLACES[place] for (lot, _), place in places for patient in lot}, sorted(straddling)


def _balanced(lots: Sequence[tuple[list[Patient], Sequence[int]]], seed: int) -> list[int]:
    """A place for each lot, so that each place is near its share of each class: the best of a few greedy deals."""
    counts = [Counter(patient.label for patient in lot) for lot, _ in lots]
    sizes = sum(counts, Counter[str]())
    shares = np.array([[count[label] / size for label, size in sizes.items()] for count in counts])
    rng = np.random.default_rng(seed)
    deals = []
    for _ in range(_ATTEMPTS):
        weights = shares.sum(axis=1) * rng.uniform(0.5, 1.5, len(lots))
        order = np.lexsort((-weights, [len(allowed) > 1 for _, allowed in lots])).tolist()
        loads = np.zeros((len(_PLACES), len(sizes)))
        places = [-1] * len(lots)
        for index in order * 2:  # Each goes where it does most good, and once more when all are placed.
            if places[index] >= 0:
                loads[places[index]] -= shares[index]
            harm = _misfit(loads + shares[index]) - _misfit(loads)
            places[index] = min(lots[index][1], key=harm.__getitem__)
            loads[places[index]] += shares[index]
        deals.append((_misfit(loads).sum(), places))
    return min(deals)[1]


def _misfit(loads: np.ndarray) -> np.ndarray:
    """For each place: its distance from its share, with more for each class that it lacks, and most if it is empty."""
    lacking = loads < 1e-9
    return ((loads - _SHARES[:, None]) ** 2).sum(axis=1) + lacking.sum(axis=1) + 100 * lacking.all(axis=1)


def _check(
    cohort: Cohort, folds: Assignment, people: Sequence[Sequence[str]], folds_by: str | None
) -> tuple[list[Finding], list[Finding]]:
    if not folds or any(patient.problems and not patient.paths for patient in cohort.patients):
        return [], []  # The classes cannot be counted while patients' files are missing.
    faults, caveats = [], []
    if len(cohort.classes) == 1:
        cause = f'Every patient is "{cohort.classes[0]}"'
        faults.append(Finding(Kind.UNUSABLE, cause, "A cohort needs two classes; check --label-column."))
    person = {name: names[0] for names in people for name in names}
    sizes = Counter(label for label, _ in {(p.label, person.get(p.id, p.id)) for p in cohort.patients})
    counts = ", ".join(f"{name}: {sizes[name]}" for name in cohort.classes[:12])
    unit = "patients who are surely different people" if person else "patients"
    spread = "Spread it out in the split and fold columns, or use another --split-seed."
    if folds_by:
        spread = f"It needs patients in more groups of --folds-by {folds_by}."
    for label in cohort.classes:
        places = {folds[patient.id] for patient in cohort.patients if patient.label == label}
        in_folds, start = len(places - {None}), f'The class "{label}"'
        if sizes[label] <= FOLDS:
            cause = f"{start} has {sizes[label]} {unit}, and five folds and a hold-out need {FOLDS + 1} ({counts})"
            fix = "Add patients, merge it with a related class, or remove its rows."
            faults.append(Finding(Kind.UNUSABLE, cause, fix))
        elif in_folds < 2:
            cause = f"{start} is in {in_folds} folds, so some fold would train without it"
            faults.append(Finding(Kind.UNUSABLE, cause, spread))
        elif in_folds < FOLDS or None not in places:
            part = "some folds" if None in places else "the hold-out"
            cause = f"{start} is missing from {part}, where its figures are undefined"
            caveats.append(Finding(Kind.CLASS_MISSING, cause))
    try:
        cohort.manifest.outcome.settled([p.label for p in cohort.patients if folds.get(p.id) is not None])
    except InputError as error:
        faults.append(Finding.of_error(error))
    empty = ["the hold-out" if p is None else f"fold {p}" for p in (None, *range(FOLDS)) if p not in folds.values()]
    if empty and not faults:
        fix = "Fill it in the split and fold columns, give --ignore-split, or use another --split-seed."
        faults.append(Finding(Kind.UNUSABLE, f"No patient is in {' or '.join(empty)}", fix))
    return faults, caveats

"""Dealing patients to the hold-out and to five folds, stratified by class."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from raamil.cohort.findings import Finding, Kind
from raamil.cohort.group_split import deal_groups
from raamil.cohort.manifest import Cohort
from raamil.cohort.patients import DEVELOPMENT, FOLDS, HOLDOUT, HOLDOUT_SHARE, Patient
from raamil.errors import InputError
from raamil.files import fingerprint

MAX_CLASSES = 100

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
    unsplit = {patient.id: 0 for patient in cohort.patients}
    if len(cohort.classes) > min(max(20, len(cohort.patients) / FOLDS), MAX_CLASSES):
        cause = f"{len(cohort.classes)} classes are too many for {len(cohort.patients)} patients"
        return Split(unsplit, faults=(Finding(Kind.UNUSABLE, cause, "Check --label-column."),))
    patients = sorted((p for p in cohort.patients if p.label), key=lambda p: fingerprint([seed, p.id]))
    ids = {patient.id for patient in patients}
    people = [group for names in cohort.linked if len(group := sorted(ids.intersection(names))) > 1]
    now, caveats = _stated_now(patients)
    caveats += _against_earlier(now, earlier, ids)
    try:
        dealt, notes = _deal(patients, people, now, earlier, folds_by, seed)
    except InputError as error:
        return Split(unsplit, faults=(Finding.of_error(error),))
    folds = {patient.id: dealt[patient.id] for patient in cohort.patients if patient.label}
    faults, gaps = _check(cohort, folds, people, folds_by)
    stated = frozenset(ids & {*now.sides, *earlier.stated})
    return Split(folds, stated, (*_parted(people, now), *faults), (*caveats, *notes, *gaps))


def _stated_now(patients: Sequence[Patient]) -> tuple[_Given, list[Finding]]:
    """What this cohort states."""
    sides = {p.id: p.side for p in patients if p.side is not None}
    folds = {p.id: p.fold for p in patients if p.fold is not None}
    note = ""
    if sides:
        sides = dict.fromkeys(folds, DEVELOPMENT) | sides
        if blank := len(patients) - len(sides):
            note = f"{blank} patients have a blank split, and were given a side at random"
    elif 0 < len(folds) < len(patients):
        sides = {p.id: DEVELOPMENT if p.id in folds else HOLDOUT for p in patients}
        note = f"With no split column, the {len(patients) - len(folds)} patients in no fold are the hold-out"
    elif folds:
        note = "With no split column and everyone in a fold, a fifth leave their folds for the hold-out"
    return _Given(sides, folds), [Finding(Kind.NOTE, note)] if note else []


def _against_earlier(now: _Given, earlier: Earlier, ids: set[str]) -> list[Finding]:
    before = {name: _side(fold) for name, fold in {**earlier.drawn, **earlier.stated}.items()}
    caveats = []
    if moved := sum(before.get(name, side) != side for name, side in now.sides.items()):
        cause = f"The stated split moves {moved} patients from the side that they had in an earlier study"
        caveats.append(Finding(Kind.MOVED, cause))
    if kept := sum(fold is None for name, fold in earlier.stated.items() if name in ids and name not in now.sides):
        cause = f"{kept} patients are held out because an earlier study was told that they are for testing"
        caveats.append(Finding(Kind.NOTE, cause, "--ignore-split pools them with the others."))
    return caveats


def _side(fold: int | None) -> str:
    return HOLDOUT if fold is None else DEVELOPMENT


def _parted(people: Sequence[Sequence[str]], now: _Given) -> list[Finding]:
    fix = (
        "One person on both sides inflates the figures. Give them one side and fold, or give --ignore-split. If they "
        "are different people, remove each copied file, and tell them apart in a column person_id."
    )
    return [
        Finding(Kind.LAYOUT, "These patients may be one person, and the stated split parts them", fix, names)
        for names in people
        if any(len({given[name] for name in names if name in given}) > 1 for given in (now.sides, now.folds))
    ]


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


def _deal(
    patients: list[Patient], people: list[list[str]], now: _Given, earlier: Earlier, folds_by: str | None, seed: int
) -> tuple[dict[str, int | None], list[Finding]]:
    given = _settled(people, now, earlier)
    if folds_by is None or not patients:
        return _deal_patients(patients, people, given), []
    with suppress(InputError):
        dealt, straddling = deal_groups(patients, folds_by, people, given.sides, given.folds, seed)
        if not straddling:
            return dealt, []
    # A split that raamil drew gives way to the groups that the user asks for.
    given = _settled(people, now, replace(earlier, drawn={}))
    return deal_groups(patients, folds_by, people, given.sides, given.folds, seed)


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


def _check(
    cohort: Cohort, folds: Assignment, people: Iterable[Sequence[str]], folds_by: str | None
) -> tuple[list[Finding], list[Finding]]:
    if not folds or any(patient.problems and not patient.paths for patient in cohort.patients):
        return [], []  # The classes cannot be counted while patients' files are missing.
    faults, caveats = [], []
    if len(cohort.classes) < 2:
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
    empty = ["the hold-out" if p is None else f"fold {p}" for p in (None, *range(FOLDS)) if p not in folds.values()]
    if empty and not faults:
        fix = "Fill it in the split and fold columns, give --ignore-split, or use another --split-seed."
        faults.append(Finding(Kind.UNUSABLE, f"No patient is in {' or '.join(empty)}", fix))
    return faults, caveats

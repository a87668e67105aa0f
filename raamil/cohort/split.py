"""Dealing patients to the hold-out and to five folds, stratified by class."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from raamil.cohort.group_split import connected, deal_groups
from raamil.cohort.patients import DEVELOPMENT, FOLDS, HOLDOUT, HOLDOUT_SHARE, Cohort, Patient, grouped
from raamil.errors import InputError, listed
from raamil.files import fingerprint

MAX_CLASSES = 100
_SPREAD = "Spread it out in the split and fold columns, or use another --split-seed."

Places = Mapping[str, int | None]
"""Patient id to fold, with ``None`` for the hold-out."""


@dataclass(frozen=True)
class Split:
    places: Places
    errors: tuple[str, ...]
    warnings: tuple[str, ...]


def draw_split(cohort: Cohort, seed: int, remembered: Places | None = None, folds_by: str | None = None) -> Split:
    """Place each patient where the table says, else where they were before, else where there is most need.

    Patients are dealt in the order of a hash of the seed and their id, so row order decides nothing. With
    ``folds_by``, those who share a value in that column are dealt together.
    """
    unsplit = {patient.id: 0 for patient in cohort.patients}
    if len(cohort.classes) > min(max(20, len(cohort.patients) / FOLDS), MAX_CLASSES):
        many = f"{len(cohort.classes)} classes are too many for {len(cohort.patients)} patients. Check --label-column."
        return Split(unsplit, (many,), ())
    patients = sorted((p for p in cohort.patients if p.label), key=lambda p: fingerprint([seed, p.id]))
    sides, folds, warnings = _given(patients, remembered or {})
    if folds_by is None or not patients:
        dealt = _deal_patients(patients, cohort.linked, sides, folds)
    else:
        try:
            dealt, notes = deal_groups(patients, folds_by, cohort.linked, sides, folds, seed)
        except InputError as error:
            return Split(unsplit, (str(error),), tuple(warnings))
        warnings += notes
    places = {patient.id: dealt[patient.id] for patient in cohort.patients if patient.label}
    errors, gaps = _check(cohort, places, folds_by)
    return Split(places, tuple(grouped(errors)), tuple(warnings + gaps + _parted(cohort, places)))


def _parted(cohort: Cohort, places: Places) -> list[str]:
    parted = [names for names in cohort.linked if len({places[name] for name in names if name in places}) > 1]
    if not parted:
        return []
    return [
        f"The patients {listed(' and '.join(names[:4]) for names in parted)} share a near-copy, and stay on different "
        "sides or in different folds, as the table or an earlier study placed them. That inflates the figures: "
        "remove each copy, or give one person one id."
    ]


def _deal_patients(
    patients: list[Patient], linked: Iterable[Iterable[str]], sides: dict[str, str], folds: dict[str, int]
) -> dict[str, int | None]:
    given_sides, given_folds = set(sides), set(folds)
    # Those who may be one person follow whichever of them is least free to move, and else one in development.
    ids = {patient.id for patient in patients}
    groups = [sorted(names & ids) for names in connected(linked)]
    for group in groups:
        group.sort(key=lambda name: (name not in sides, sides.get(name) == HOLDOUT, name not in folds))
    followers = {name for group in groups for name in group[1:] if name not in sides}
    dealt = [patient for patient in patients if patient.id not in followers]
    _deal_sides(dealt, sides)
    _deal_folds([patient for patient in dealt if sides[patient.id] == DEVELOPMENT], folds)
    places = {p.id: folds[p.id] if sides[p.id] == DEVELOPMENT else None for p in dealt}

    for group in groups:
        for name in group[1:]:
            place = places[group[0]]
            stays_in_development = place is not None and sides.get(name) == DEVELOPMENT and name not in given_folds
            if name not in given_sides or stays_in_development:
                places[name] = place
    return places


def _given(patients: list[Patient], remembered: Places) -> tuple[dict[str, str], dict[str, int], list[str]]:
    sides = {name: HOLDOUT if fold is None else DEVELOPMENT for name, fold in remembered.items()}
    folds = {name: fold for name, fold in remembered.items() if fold is not None}
    own_sides = {p.id: p.side for p in patients if p.side is not None}
    own_folds = {p.id: p.fold for p in patients if p.fold is not None}
    warnings = []
    if own_sides:
        own_sides = dict.fromkeys(own_folds, DEVELOPMENT) | own_sides
        if blank := len(patients) - len(own_sides):
            warnings.append(f"{blank} patients have a blank split, and were dealt to a side.")
    elif 0 < len(own_folds) < len(patients):
        own_sides = {p.id: DEVELOPMENT if p.id in own_folds else HOLDOUT for p in patients}
        warnings.append(
            f"With no split column, the {len(patients) - len(own_folds)} patients in no fold are the hold-out."
        )
    elif own_folds:
        warnings.append("With no split column and everyone in a fold, a fifth leave their folds for the hold-out.")
    if moved := sum(sides.get(name, side) != side for name, side in own_sides.items()):
        warnings.append(f"The table moves {moved} patients from the side that they had in an earlier study.")
    return sides | own_sides, folds | own_folds, warnings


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


def _check(cohort: Cohort, places: Places, folds_by: str | None) -> tuple[list[str], list[str]]:
    if not places:
        return [], []
    errors, warnings = [], []
    if len(cohort.classes) < 2:
        errors.append(f'Every patient is "{cohort.classes[0]}". A cohort needs two classes; check --label-column.')
    sizes = Counter(patient.label for patient in cohort.patients)
    spread = f"It needs patients in more groups of --folds-by {folds_by}." if folds_by else _SPREAD
    for label in cohort.classes:
        own = [places[patient.id] for patient in cohort.patients if patient.label == label]
        in_folds = set(own) - {None}
        if len(own) <= FOLDS:
            counts = ", ".join(f"{name}: {sizes[name]}" for name in cohort.classes[:12])
            errors.append(
                f'The class "{label}" has {len(own)} patients, and five folds and a hold-out need {FOLDS + 1} '
                f"({counts}). Add patients, merge it with a related class, or remove its rows."
            )
        elif len(in_folds) < 2:
            errors.append(
                f'The class "{label}" is in {len(in_folds)} folds, so some fold would train without it. {spread}'
            )
        elif len(in_folds) < FOLDS or None not in own:
            part = "some folds" if None in own else "the hold-out"
            warnings.append(f'The class "{label}" is missing from {part}, where its figures are undefined.')
    empty = ["the hold-out" if p is None else f"fold {p}" for p in (None, *range(FOLDS)) if p not in places.values()]
    if empty and not errors:
        errors.append(
            f"No patient is in {' or '.join(empty)}. Fill it in the split and fold columns, remove those "
            "columns, or use another --split-seed."
        )
    return errors, warnings

"""``--folds-by``: dealing whole groups of patients, such as sites, to the hold-out and the folds."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from raamil.cohort.findings import Finding, Kind
from raamil.cohort.patients import DEVELOPMENT, FOLDS, HOLDOUT, HOLDOUT_SHARE, SEVERAL, Patient, all_values
from raamil.cohort.people import connected
from raamil.errors import InputError, listed

_HELD = FOLDS
"""The hold-out's index among the places, after the folds."""
_SHARES = np.array([*[(1 - HOLDOUT_SHARE) / FOLDS] * FOLDS, HOLDOUT_SHARE])
_ATTEMPTS = 10


@dataclass(frozen=True)
class _Lot:
    """Patients who go to one place together."""

    patients: list[Patient]
    allowed: Sequence[int]


def deal_groups(
    patients: Sequence[Patient],
    column: str,
    linked: Iterable[Iterable[str]],
    sides: Mapping[str, str],
    folds: Mapping[str, int],
    seed: int,
) -> tuple[dict[str, int | None], list[Finding]]:
    """Each patient's place, and warnings. Nobody leaves the side in ``sides``, or the fold that the table gives.

    The other ``folds``, from an earlier study, are kept if they too keep each group together.
    """
    flag = f"--folds-by {column}"
    values = all_values(patients, column, "--folds-by")
    if blank := sorted(name for name, value in values.items() if not value or SEVERAL in value):
        raise InputError(
            f"{flag}: the patients {listed(blank)} have no {column}, or one that differs between their rows. "
            "Give each one, or remove their rows."
        )
    groups = _groups(patients, values, linked)
    development = [[p for p in group if sides.get(p.id) != HOLDOUT] for group in groups]
    if any(len({folds[p.id] for p in group if p.id in folds}) > 1 for group in development):
        folds = {patient.id: patient.fold for patient in patients if patient.fold is not None}

    lots, straddling = [], []
    for group, free in zip(groups, development, strict=True):
        name = values[group[0].id][0]
        held = [patient for patient in group if sides.get(patient.id) == HOLDOUT]
        fixed = sorted({folds[patient.id] for patient in free if patient.id in folds})
        if len(fixed) > 1:
            raise InputError(f'{flag}: the table puts "{name}" in the folds {listed(fixed)}. Remove its fold column.')
        if not any(sides.get(patient.id) == DEVELOPMENT for patient in group):
            lots.append(_Lot(group, [_HELD] if held else [*(fixed or range(FOLDS)), _HELD]))
            continue
        lots.append(_Lot(free, fixed or range(FOLDS)))
        if held:
            lots.append(_Lot(held, [_HELD]))
            straddling.append(name)
    if len(lots) <= FOLDS or sum(min(lot.allowed) < _HELD for lot in lots) < FOLDS:
        raise InputError(
            f"{flag}: {len(groups)} groups ({listed(sorted(set().union(*values.values())))}) cannot fill five folds "
            "and a hold-out. Use a finer column, or see these groups' figures with --subgroups."
        )

    chosen = [None if place == _HELD else place for place in _balanced(lots, seed)]
    places = {p.id: place for lot, place in zip(lots, chosen, strict=True) for p in lot.patients}
    cause = f"{flag}: {listed(sorted(straddling))} each have patients on both sides of the split that was stated"
    fix = "The folds keep each group together, and the hold-out is no test of unseen groups."
    return places, [Finding(Kind.GROUPS_ON_BOTH_SIDES, cause, fix)] if straddling else []


def _groups(
    patients: Sequence[Patient], values: Mapping[str, Sequence[str]], linked: Iterable[Iterable[str]]
) -> list[list[Patient]]:
    """In the patients' order. A patient whose files have two values joins those two groups into one."""
    sharing = defaultdict(list)
    for name, texts in values.items():
        for text in texts:
            sharing[text].append(name)
    numbers = {name: n for n, names in enumerate(connected([*sharing.values(), *linked])) for name in names}
    groups = defaultdict(list)
    for patient in patients:
        groups[numbers[patient.id]].append(patient)
    return list(groups.values())


def _balanced(lots: Sequence[_Lot], seed: int) -> list[int]:
    """A place for each lot, so that each place is near its share of each class: the best of a few greedy deals."""
    labels = list(dict.fromkeys(patient.label for lot in lots for patient in lot.patients))
    counts = np.zeros((len(lots), len(labels)))
    for row, lot in zip(counts, lots, strict=True):
        np.add.at(row, [labels.index(patient.label) for patient in lot.patients], 1)
    shares = counts / counts.sum(axis=0)
    rng = np.random.default_rng(seed)
    deals = []
    for _ in range(_ATTEMPTS):
        weights = shares.sum(axis=1) * rng.uniform(0.5, 1.5, len(lots))
        order = sorted(range(len(lots)), key=lambda index: (len(lots[index].allowed) > 1, -weights[index]))
        deals.append(_deal(lots, shares, order))
    return min(deals)[1]


def _deal(lots: Sequence[_Lot], shares: np.ndarray, order: list[int]) -> tuple[float, list[int]]:
    """Put each lot in turn where it does most good, and then once more now that all are placed."""
    loads = np.zeros((len(_SHARES), shares.shape[1]))
    places = [-1] * len(lots)
    for index in order * 2:
        if places[index] >= 0:
            loads[places[index]] -= shares[index]
        harm = _misfit(loads + shares[index]) - _misfit(loads)
        places[index] = min(lots[index].allowed, key=harm.__getitem__)
        loads[places[index]] += shares[index]
    return float(_misfit(loads).sum()), places


def _misfit(loads: np.ndarray) -> np.ndarray:
    """For each place: its distance from its share, with more for each class that it lacks, and most if it is empty."""
    lacking = loads < 1e-9
    return ((loads - _SHARES[:, None]) ** 2).sum(axis=1) + lacking.sum(axis=1) + 100 * lacking.all(axis=1)

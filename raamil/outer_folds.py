"""The outer folds of a nested cross-validation: dealt by raamil, or read from published split files."""

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from raamil.cohort.ids import loosely, name_of
from raamil.cohort.label_table import read_table
from raamil.cohort.manifest import Cohort
from raamil.cohort.patients import DEVELOPMENT, FOLDS, HOLDOUT, side_named
from raamil.errors import InputError, listed, refuse_errors
from raamil.split import by_strata, group_numbers
from raamil.tables.values import class_key, says_missing

_TICKS = {"true": True, "1": True, "false": False, "0": False}
_FOLD = re.compile(r"(fold|split)[-_ ]?\d+", re.IGNORECASE)

Entries = list[tuple[str, str]]
"""A name in a split file, and its side."""


@dataclass(frozen=True)
class OuterFold:
    sides: Mapping[str, str]
    """By patient. One who is on neither side takes no part."""
    origin: str = ""
    """The split file that states it."""
    strangers: int = 0
    """How many of that file's names are not in the cohort."""
    parted: int = 0
    """How many of its test patients it lists for training too. They are scored, and not trained on."""


def dealt_folds(cohort: Cohort, count: int | None, seed: int, folds_by: str | None) -> list[OuterFold]:
    """Stratified, with each person and each group whole. By default there are five, or one for each of fewer groups."""
    from sklearn.model_selection import StratifiedGroupKFold

    patients = by_strata(cohort, seed)
    numbers = group_numbers(patients, cohort.linked, folds_by)
    groups = [numbers[patient.id] for patient in patients]
    count = count or min(FOLDS, len(set(groups)))
    if not 2 <= count <= len(set(groups)):
        what = f"groups of --folds-by {folds_by}" if folds_by else "people"
        raise InputError(
            f"{len(set(groups))} {what} cannot fill {max(count, 2)} outer folds. Give fewer --outer-folds."
        )
    strata = [patient.label for patient in patients]
    sizes = Counter(strata)
    rarest = min(cohort.classes, key=sizes.__getitem__) if cohort.classes else max(sizes, key=sizes.__getitem__)
    if sizes[rarest] < count:
        raise InputError(
            f'Only {sizes[rarest]} patients are "{rarest}", so {count} outer folds cannot each test one. '
            f"Give --outer-folds {sizes[rarest]} or fewer."
        )
    places = np.empty(len(patients), int)
    with warnings.catch_warnings(action="ignore"):  # A stratum that is no class may be smaller than the count.
        for fold, (_, tested) in enumerate(StratifiedGroupKFold(count).split(strata, strata, groups)):
            places[tested] = fold
    return numbered_folds({patient.id: place for patient, place in zip(patients, places.tolist(), strict=True)})


def numbered_folds(places: Mapping[str, int]) -> list[OuterFold]:
    numbers = sorted(set(places.values()))
    return [
        OuterFold({name: HOLDOUT if place == number else DEVELOPMENT for name, place in places.items()})
        for number in numbers
    ]


def published_folds(cohort: Cohort, paths: Sequence[Path], encoding: str | None) -> list[OuterFold]:
    """A file names slides or patients. Its validation set is part of development, which has folds of its own."""
    owners = defaultdict(set)
    for patient in cohort.patients:
        for name in (*patient.aliases, *map(name_of, patient.paths), *(path.parent.name for path in patient.paths)):
            owners[loosely(name)].add(patient.id)
    known = {name: ids.pop() for name, ids in owners.items() if len(ids) == 1}
    known |= {loosely(patient.id): patient.id for patient in cohort.patients}
    return [
        _fold(cohort, known, origin, entries) for path in paths for origin, entries in _splits_in(path, encoding, known)
    ]


def _splits_in(path: Path, encoding: str | None, known: Mapping[str, str]) -> Iterator[tuple[str, Entries]]:
    """CLAM has a column for each side, of names or of ticks. Other tables have a column of sides for each fold."""
    table = read_table(path, encoding, lambda cells: sum(map(bool, cells)) > 1)
    if table is None or not table.rows:
        raise InputError(f"{path} lists no patients. Give a table with the columns train and test.")
    refuse_errors(list(map(str, table.errors)))
    columns = list(zip(table.headers, zip(*(cells for _, cells in table.rows), strict=True), strict=True))
    # An unnamed column may be the rows' numbers, which fit numbered patients by chance.
    may_name = [(header, cells) for header, cells in columns if not _TICKS.keys() >= set(map(class_key, cells))]
    fitting = [(sum(loosely(cell) in known for cell in cells), header, cells) for header, cells in may_name or columns]
    names = max(fitting, key=lambda each: (bool(each[0] and each[1]), each[0]))[2]
    of_sides = [(header, cells) for header, cells in columns if _FOLD.fullmatch(header) or _are_sides(cells)]
    for header, cells in of_sides:
        if odd := sorted({cell for cell in cells if not (side_named(cell) or says_missing(cell))}):
            raise InputError(f'{path}: the column "{header}" has {listed(odd)}. Write train, val or test, or nothing.')
        sides = zip(names, cells, strict=True)
        yield f'{path}, column "{header}"', [(name, cell) for name, cell in sides if not says_missing(cell)]
    if of_sides:
        return
    entries = []
    for header, cells in (column for column in columns if side_named(column[0])):
        are_ticks = _TICKS.keys() >= set(map(class_key, cells))
        named = (
            [name for name, cell in zip(names, cells, strict=True) if _TICKS[class_key(cell)]] if are_ticks else cells
        )
        entries += [(name, header) for name in named if not says_missing(name)]
    yield str(path), entries


def _are_sides(cells: Sequence[str]) -> bool:
    sides = [side_named(cell) for cell in cells if not says_missing(cell)]
    return len(set(cells)) < len(cells) / 2 and DEVELOPMENT in sides and sides.count(None) < len(sides) / 2


def _fold(cohort: Cohort, known: Mapping[str, str], origin: str, entries: Entries) -> OuterFold:
    ours = [(known[loosely(name)], side_named(side)) for name, side in entries if loosely(name) in known]
    tested = {patient for patient, side in ours if side == HOLDOUT}
    trained = {patient for patient, side in ours if side != HOLDOUT}
    strangers = [name for name, _ in entries if loosely(name) not in known]
    if len(ours) < len(entries) / 2 and len(tested | trained) < len(cohort.patients) / 2:
        raise InputError(
            f"{origin} seems to be of another cohort: only {len(ours)} of its {len(entries)} names are this one's "
            f"patients or slides, and {listed(strangers, 3)} are not. Give this cohort's split files."
        )
    if not tested:
        raise InputError(
            f"{origin} puts none of this cohort's patients in a test set. Give it a column test that lists them, "
            "or a column for each fold that says train or test."
        )
    tested = tested.union(*(names for names in cohort.linked if not tested.isdisjoint(names)))
    sides = dict.fromkeys(trained, DEVELOPMENT) | dict.fromkeys(tested, HOLDOUT)
    return OuterFold(sides, origin, len(strangers), len(tested & trained))

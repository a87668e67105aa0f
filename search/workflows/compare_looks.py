"""Pairing predictions that are stored already: two cross-validations', or two studies' looks at the same patients."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product

from raamil.outcomes.assessment import Assessment, assessed
from raamil.stats.intervals import Estimate
from raamil.stats.objectives import Objective
from raamil.tables.values import class_key
from search.holdout.look_runs import StoredLook

FEWEST_PATIENTS = 10


@dataclass(frozen=True)
class Pair:
    names: tuple[str, str]
    patients: int
    figures: tuple[Estimate, Estimate]
    difference: Estimate
    """The first minus the second."""


def pairs_of(looks: Mapping[str, Sequence[StoredLook]], figure: Objective) -> Iterator[Pair]:
    """``looks`` are by study. The record says which are of the same people, and their ids who is who."""
    for first, second in combinations(looks, 2):
        for one, other in product(looks[first], looks[second]):
            labels = [
                dict(zip(each.table.ids, map(class_key, each.table.labels), strict=True)) for each in (one, other)
            ]
            common = sorted(labels[0].keys() & labels[1].keys())
            classes = [set(map(class_key, each.table.classes)) for each in (one, other)]
            ask_alike = classes[0] == classes[1] and all(labels[0][name] == labels[1][name] for name in common)
            if ask_alike and len(common) >= FEWEST_PATIENTS and not set(one.look.hashes).isdisjoint(other.look.hashes):
                ours, theirs = (_of(each, common) for each in (one, other))
                figures = (ours.overall[figure.key], theirs.overall[figure.key])
                yield Pair((first, second), len(common), figures, ours.minus(theirs)[figure.key])


def _of(look: StoredLook, ids: Sequence[str]) -> Assessment:
    rows = {name: row for row, name in enumerate(look.table.ids)}
    table = look.table.rows([rows[name] for name in ids])
    return assessed(table.in_order(sorted(table.classes, key=class_key)))

"""What a user can choose without training again: an operating point, an order of classes, horizons and subgroups."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from raamil import formats
from raamil.cohort.manifest import Cohort
from raamil.cohort.patients import column_values
from raamil.errors import InputError, listed
from raamil.files import fingerprint
from raamil.stats.operating_point import Target
from raamil.stats.subgroups import Thirds, grouped
from raamil.tables.values import Numbers, class_key
from search.study.options import RunOptions
from search.study.stored import StoredStudy

MOST_GROUPS = 60
_TAG = "raamil.choices"

Columns = Mapping[str, Mapping[str, str]]
"""By column of the label table, each patient's value."""


@dataclass(frozen=True)
class _Tag:
    target: Target | None
    class_order: tuple[str, ...]
    subgroups: str | None
    """The name of their artifact, since they are too long for a tag."""
    horizons: tuple[float, ...] = ()


@dataclass(frozen=True)
class DecisionOptions:
    target: Target | None = None
    class_order: tuple[str, ...] = ()
    """Empty unless the classes are grades."""
    subgroups: Columns = field(default_factory=dict)
    horizons: tuple[float, ...] = ()

    @classmethod
    def of(cls, study: StoredStudy) -> "DecisionOptions":
        if (text := study.tag(_TAG)) is None:
            return cls()
        tag = formats.load("decision options", _Tag, text, f'The study "{study.plan.name}"')
        subgroups = json.loads(study.tracker.get(study.run, tag.subgroups)) if tag.subgroups else {}
        return cls(tag.target, tag.class_order, subgroups, tag.horizons)

    @property
    def options(self) -> dict[str, Any]:
        """The options that ask for these."""
        target = self.target
        referral = {"positive": tuple(target.positive), "sensitivity": target.sensitivity} if target else {}
        return referral | {
            "class_order": self.class_order,
            "subgroups": tuple(self.subgroups),
            "horizons": self.horizons,
        }

    def remember(self, study: StoredStudy) -> None:
        """If they are new, the study is unfinished until a run has acted on them."""
        if self == DecisionOptions.of(study):
            return
        study.mark_unfinished()
        name = f"subgroups/{fingerprint(self.subgroups)[:8]}.json" if self.subgroups else None
        if name:
            study.tracker.put(study.run, {name: json.dumps(self.subgroups).encode()})
        tag = _Tag(self.target, self.class_order, name, self.horizons)
        study.set_tags({_TAG: formats.dump("decision options", tag, ensure_ascii=False)})

    def updated(self, options: RunOptions, cohort: Cohort, development: Sequence[str]) -> "DecisionOptions":
        """With what the options change, checked against the cohort. ``development`` has those patients' labels."""
        classes = cohort.classes
        target = _target(options, self.target, classes)
        if target:
            target.rank(int(target.is_positive(development).sum()))
        class_order = _class_order(options.class_order, classes) if options.class_order else self.class_order
        subgroups = _subgroups(options.subgroups, cohort) if options.subgroups else self.subgroups
        horizons = tuple(sorted(set(options.horizons or self.horizons)))
        cohort.manifest.outcome.require_horizons(development, horizons)
        return DecisionOptions(target, class_order, subgroups, horizons)


def _target(options: RunOptions, stored: Target | None, classes: Sequence[str]) -> Target | None:
    if options.positive is None and options.sensitivity is None:
        return stored
    positive = options.positive or (stored.positive if stored else None)
    sensitivity = options.sensitivity or (stored.sensitivity if stored else None)
    if positive is None or sensitivity is None:
        raise InputError(
            "An operating point takes both --positive, the classes to catch, and --sensitivity, the share of "
            f"them, such as 0.9. The classes are {listed(classes, 30)}."
        )
    named = set(_known("--positive", positive, classes))
    if named == set(classes):
        raise InputError("--positive names every class, so everyone would be referred. Name only those to catch.")
    return Target(tuple(sorted(named)), sensitivity)


def _class_order(given: Sequence[str], classes: Sequence[str]) -> tuple[str, ...]:
    order = _known("--class-order", given, classes)
    faults = [f'"{name}" {"twice" if name in order else "not at all"}' for name in classes if order.count(name) != 1]
    if faults:
        raise InputError(f"--class-order names {listed(faults)}. Name each class once, from the mildest to the worst.")
    return order


def _known(flag: str, names: Sequence[str], classes: Sequence[str]) -> tuple[str, ...]:
    """The cohort's own spellings."""
    spellings = {class_key(name): name for name in classes}
    if unknown := [f'"{name}"' for name in names if class_key(name) not in spellings]:
        raise InputError(
            f"{flag}: the cohort has no class {listed(unknown)}. Its classes are {listed(classes, 30)}. "
            "Put spaces between classes, and quotes around a name that has spaces."
        )
    return tuple(spellings[class_key(name)] for name in names)


def _subgroups(names: Sequence[str], cohort: Cohort) -> Columns:
    found = {name: column_values(cohort.patients, name, "--subgroups") for name in names}
    for name, values in found.items():
        numbers = Numbers.of(values.values())
        if numbers and (doubtful := sorted(set(filter(numbers.are_in_doubt, values.values())))):
            raise InputError(
                f'--subgroups: the column "{name}" has {listed(doubtful, 3)}, which may have thousands or decimals. '
                "Write its numbers with no mark between thousands, and with a point before decimals."
            )
        if (count := len(grouped(values, Thirds.of(values.values())))) > MOST_GROUPS:
            raise InputError(
                f'--subgroups: the column "{name}" makes {count} groups, and at most {MOST_GROUPS} are reported. '
                "Add a column that pools them."
            )
    return found

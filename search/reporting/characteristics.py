"""The table of the patients' characteristics, by side of the split."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from raamil.tables.covariates import Covariate
from raamil.tables.values import class_key
from search.reporting.study_results import StudyResults

MOST_VALUES = 12
"""Rarer ones are pooled."""


def cohort_section(results: StudyResults) -> dict[str, Any]:
    """What ``cohort.html`` knows as ``cohort``."""
    return {"characteristics": characteristics(results)}


def characteristics(results: StudyResults) -> list[tuple[str, str, str]]:
    """Rows of a name, and the figures of the development and the hold-out patients."""
    plan = results.study.plan
    sides = (plan.development, plan.holdout)
    rows = [("Patients", *(str(len(side)) for side in sides))]
    rows += [
        (name, *(_share([p.label for p in side].count(name), len(side)) for side in sides)) for name in results.classes
    ]
    rows.append(("Files a patient", *(_median([len(p.keys) for p in side]) for side in sides)))
    columns = {"site": {p.id: p.site for p in plan.patients}} | dict(results.choices.subgroups)
    columns |= {name: {p.id: p.covariates[name] for p in plan.patients} for name in plan.covariates.names}
    for name, values in columns.items():
        if any(values.values()):
            rows += _column(name, [[values.get(p.id, "") for p in side] for side in sides])
    return [(name, development, holdout) for name, development, holdout in rows]


def _column(name: str, sides: Sequence[Sequence[str]]) -> Iterator[tuple[str, ...]]:
    everyone = [value for side in sides for value in side if value]
    column = Covariate.of(name, everyone)
    if column.categories is None and name != "site" and len(set(map(class_key, everyone))) > 8:
        numbers = ([number for number in map(column.numbers.read, side) if number is not None] for side in sides)
        yield name, *map(_median, numbers)
    else:
        common = [value for value, _ in Counter(everyone).most_common(MOST_VALUES)]
        for value in sorted(common):
            yield f"{name}: {value}", *(_share(side.count(value), len(side)) for side in sides)
        if rare := set(everyone) - set(common):
            yield f"{name}: {len(rare)} others", *(_share(sum(v in rare for v in side), len(side)) for side in sides)
    if any("" in side for side in sides):
        yield f"{name}: not given", *(_share(side.count(""), len(side)) for side in sides)


def _share(count: int, of: int) -> str:
    return f"{count} ({count / max(of, 1):.0%})"


def _median(numbers: Sequence[float]) -> str:
    return "{1:.4g} ({0:.4g} to {2:.4g})".format(*np.percentile(numbers, [25, 50, 75])) if numbers else "–"

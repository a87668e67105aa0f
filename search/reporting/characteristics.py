"""The report's section on the cohort: its flow, its characteristics, and the covariates' coefficients."""

import csv
import io
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import safetensors.numpy
from matplotlib.figure import Figure

from raamil.cohort.manifest import Why
from raamil.members import CLINICAL
from raamil.tables.covariates import Covariate
from raamil.tables.values import class_key
from search.figures.result_figures import flow_diagram
from search.reporting.kinds import kind_of
from search.reporting.study_results import StudyResults
from search.stores.tracking import DamagedArtifact
from search.study.plan import Enrolled, Plan
from search.study.stored import StoredStudy
from search.study.stored_cohort import MANIFEST
from search.tuning.baseline_runs import stored_baseline
from search.tuning.baselines import Baseline

MOST_VALUES = 12
"""Rarer ones are pooled."""


@dataclass(frozen=True)
class Count:
    patients: int
    files: int

    @classmethod
    def of(cls, patients: Sequence[Enrolled]) -> "Count":
        return cls(len(patients), sum(len(patient.keys) for patient in patients))

    def __str__(self) -> str:
        counts = {"patient": self.patients, "file": self.files}
        return ", ".join(f"{count:,} {noun}{'s' * (count > 1)}" for noun, count in counts.items() if count)


def exclusions(manifest: bytes) -> dict[str, Count]:
    """By reason. A patient with no file left counts once. Typed reasons are pooled: they may name somebody."""
    rows = list(csv.DictReader(io.StringIO(manifest.decode("utf-8-sig", "replace"), newline="")))
    kept = {row["patient_id"] for row in rows if not row["why"]}
    left_out = [
        (row["patient_id"], row["why"] if row["why"] in list(Why) else Why.BY_HAND) for row in rows if row["why"]
    ]
    files = Counter(why for _, why in left_out)
    patients = Counter({patient: why for patient, why in left_out if patient and patient not in kept}.values())
    return {why: Count(patients[why], count) for why, count in files.most_common()}


def stored_exclusions(study: StoredStudy) -> dict[str, Count] | None:
    """``None`` where they are not known, as in an earlier release's study."""
    if study.plan.cohort_stamp:
        with suppress(DamagedArtifact):
            return exclusions(study.tracker.get(study.run, MANIFEST))
    return None


def flow(plan: Plan, excluded: dict[str, Count] | None) -> Figure:
    included = Count.of(plan.patients)
    parts = [included, *(excluded or {}).values()]
    found = Count(sum(part.patients for part in parts), sum(part.files for part in parts))
    sides = {"Development set": plan.development, "Test set": plan.holdout}
    return flow_diagram(
        f"Found\n{found}",
        ["Excluded", *(f"{why}: {count}" for why, count in excluded.items())] if excluded else [],
        f"Included\n{included}",
        [f"{name}\n{Count.of(side)}" for name, side in sides.items() if side],
    )


def clinical_weights(study: StoredStudy) -> dict[str, np.ndarray]:
    """By term, the clinical member's (width, folds) weights. It is empty where they cannot be read."""
    terms = [term for column in study.plan.covariates.columns for term in column.terms]
    with suppress(DamagedArtifact):
        checkpoints = stored_baseline(study, Baseline.of_member(study.plan, CLINICAL)).weights
        weights = np.array([safetensors.numpy.load(each)["weight"] for each in checkpoints], float)
        return dict(zip(terms, weights.T, strict=True))
    return {}


def characteristics(
    results: StudyResults, sides: Sequence[Sequence[Enrolled]], with_outcome: bool = False
) -> list[tuple[str, ...]]:
    """Rows of a name, and a figure for each of the ``sides``."""
    plan = results.study.plan
    rows = [("Patients", *(str(len(side)) for side in sides))]
    if with_outcome:
        outcomes = [kind_of(plan.outcome).described(results, side) for side in sides]
        rows += [(name, *(side[name] for side in outcomes)) for name in outcomes[0]]
    rows.append(("Files a patient", *(median([len(p.keys) for p in side]) for side in sides)))
    columns = dict(results.choices.subgroups)
    if "site" not in map(str.lower, columns):
        columns = {"site": {p.id: p.site for p in plan.patients}, **columns}
    columns |= {name: {p.id: p.covariates[name] for p in plan.patients} for name in plan.covariates.names}
    for name, values in columns.items():
        if any(values.values()):
            rows += _column(name, [[values.get(p.id, "") for p in side] for side in sides])
    return rows


def _column(name: str, sides: Sequence[Sequence[str]]) -> Iterator[tuple[str, ...]]:
    everyone = [value for side in sides for value in side if value]
    column = Covariate.of(name, everyone)
    if column.categories is None and name.lower() != "site" and len(set(map(class_key, everyone))) > 8:
        numbers = ([number for number in map(column.numbers.read, side) if number is not None] for side in sides)
        yield name, *map(median, numbers)
    else:
        common = [value for value, _ in Counter(everyone).most_common(MOST_VALUES)]
        for value in sorted(common):
            yield f"{name}: {value}", *(share(side.count(value), len(side)) for side in sides)
        if rare := set(everyone) - set(common):
            yield f"{name}: {len(rare)} others", *(share(sum(v in rare for v in side), len(side)) for side in sides)
    if any("" in side for side in sides):
        yield f"{name}: not given", *(share(side.count(""), len(side)) for side in sides)


def share(count: int, of: int) -> str:
    return f"{count} ({count / max(of, 1):.0%})"


def median(numbers: Sequence[float]) -> str:
    return "{1:.4g} ({0:.4g} to {2:.4g})".format(*np.percentile(numbers, [25, 50, 75])) if numbers else "–"

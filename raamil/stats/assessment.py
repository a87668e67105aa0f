"""What a table of labelled predictions shows about the decisions in it. A figure is computed when first asked for."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from raamil.stats.calibration import Calibration, probability_scores
from raamil.stats.intervals import Estimate, Figures, evaluate, quadratic_kappa
from raamil.stats.operating_point import OperatingPoint, Referrals
from raamil.tables.predictions import PredictionTable


@dataclass(frozen=True)
class Disagreement:
    patient: str
    label: str
    prediction: str
    for_label: float
    for_prediction: float


@dataclass(frozen=True)
class Assessment:
    table: PredictionTable
    point: OperatingPoint | None = None
    """The operating point that gave the table its ``refer``."""
    graded: bool = False
    """Whether the table's classes are grades, in order."""

    @cached_property
    def figures(self) -> Figures:
        return evaluate(self.table.truth, self.table.probabilities)

    @cached_property
    def calibrated(self) -> np.ndarray | None:
        """(patients, classes), or ``None`` from a model that has no calibration."""
        columns = [self.table.extras.get(f"calibrated_{name}") for name in self.table.classes]
        return None if columns[0] is None else np.array(columns, float).T

    @property
    def referred(self) -> np.ndarray:
        """For each patient. It takes an operating point."""
        return np.array(self.table.extras["refer"], str) == "True"

    @cached_property
    def right(self) -> np.ndarray:
        """For each patient: by the threshold if there is one, and else by the likeliest class."""
        if self.point is None:
            return self.table.probabilities.argmax(axis=1) == self.table.truth
        return self.point.target.is_positive(self.table.labels) == self.referred

    @cached_property
    def referrals(self) -> Referrals | None:
        if self.point is None:
            return None
        return Referrals.count(self.point.target.is_positive(self.table.labels), self.referred)

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        """The figures beyond ``figures`` that the table gives ground for, by name."""
        table, found = self.table, dict[str, Estimate]()
        if self.referrals:
            found |= {f"referral_{name}": value for name, value in self.referrals.figures.items()}
        if self.graded:
            found["quadratic_kappa"] = quadratic_kappa(table.truth, table.probabilities.argmax(axis=1))
        if self.calibrated is not None:
            found |= probability_scores(table.truth, table.probabilities)
            after = probability_scores(table.truth, self.calibrated)
            found |= {f"calibrated_{name}": value for name, value in after.items()}
        return found

    @property
    def not_ok(self) -> dict[str, str]:
        """The status of each patient who is not ``ok``."""
        statuses = zip(self.table.ids, self.table.extras.get("status", ()), strict=False)
        return {patient: str(status) for patient, status in statuses if status != "ok"}

    @property
    def not_ok_counts(self) -> Counter[str]:
        return Counter(sorted(self.not_ok.values()))

    @property
    def weak_classes(self) -> dict[str, tuple[int, int]]:
        """Those to be found of which under half are: how many patients were, and of how many."""
        labels = np.array(self.table.labels)
        sought = self.point.target.positive if self.point else self.table.classes
        by_class = {name: self.right[labels == name] for name in sought}
        return {name: (int(hits.sum()), len(hits)) for name, hits in by_class.items() if 2 * hits.sum() < len(hits)}

    def disagreements(self) -> list[Disagreement]:
        """The patients who are predicted wrongly, the most confidently first."""
        table = self.table
        found = []
        for patient, label, row in zip(table.ids, table.labels, table.probabilities, strict=True):
            called = table.classes[row.argmax()]
            if called != label:
                found.append(Disagreement(patient, label, called, row[table.classes.index(label)], row.max()))
        return sorted(found, key=lambda each: each.for_label - each.for_prediction)

    def by_group(self, groups: Mapping[str, Sequence[str]]) -> dict[str, "Assessment"]:
        """``groups`` has each group's patients. One with nobody in this table is left out."""
        rows = {patient: row for row, patient in enumerate(self.table.ids)}
        chosen = {name: [rows[patient] for patient in ids if patient in rows] for name, ids in groups.items()}
        return {name: replace(self, table=self.table.rows(numbers)) for name, numbers in chosen.items() if numbers}


def with_decisions(table: PredictionTable, calibration: Calibration, point: OperatingPoint | None) -> PredictionTable:
    """Add what a model's rules make of these probabilities. Nobody's status is known, so risk alone refers."""
    calibrated = calibration.apply(table.probabilities)
    extras = {f"calibrated_{name}": column for name, column in zip(table.classes, calibrated.T.tolist(), strict=True)}
    if point is not None:
        risks = point.target.risk(table.classes, calibrated)
        extras |= {"risk": risks.tolist(), "refer": (risks >= point.threshold).tolist()}
    return replace(table, extras={**table.extras, **extras})

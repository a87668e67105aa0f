"""What a table of predicted classes shows about the decisions in it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from raamil.outcomes.assessment import Assessment
from raamil.stats.calibration import probability_scores
from raamil.stats.intervals import Estimate, Figures, evaluate, paired_differences, permutation_p, quadratic_kappa
from raamil.stats.objectives import Objective
from raamil.stats.operating_point import Referrals


@dataclass(frozen=True)
class Disagreement:
    patient: str
    label: str
    prediction: str
    for_label: float
    for_prediction: float


class ClassAssessment(Assessment):
    @cached_property
    def figures(self) -> Figures:
        return evaluate(self.table.truth, self.table.outputs)

    @cached_property
    def overall(self) -> dict[str, Estimate]:
        return self.figures.overall

    @property
    def metrics(self) -> dict[str, float]:
        """A class goes by its number if MLflow cannot name it, or an interval has its name."""
        metrics = super().metrics
        for index, (label, of_class) in enumerate(zip(self.table.classes, self.figures.classes, strict=True)):
            usable = re.fullmatch(r"(?!class_\d|(?i:low|high)$)[A-Za-z0-9_-]{1,100}", label)
            for name in ("pr_auc", "roc_auc", "sensitivity", "specificity"):
                if getattr(of_class, name).defined:
                    metrics[f"{name}_{label if usable else f'class_{index}'}"] = getattr(of_class, name).value
        return metrics

    def minus(self, baseline: Self) -> dict[str, Estimate]:
        return paired_differences(self.table.truth, self.table.outputs, baseline.table.outputs)

    def p_value(self, objective: Objective) -> float:
        return permutation_p(self.table.truth, self.table.outputs, of=objective.key)

    def examples(self, among: Sequence[int]) -> list[int]:
        """For each class a right and a wrong patient: of each kind the one of middle confidence, not the best."""
        truth = self.table.truth
        outputs = self.table.outputs
        chosen = []
        for label, wrong in np.ndindex(len(self.table.classes), 2):
            kind = [row for row in among if truth[row] == label and (outputs[row].argmax() != label) == wrong]
            kind.sort(key=lambda row: outputs[row].max())
            chosen += kind[len(kind) // 2 :][:1]
        return chosen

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
            return self.table.outputs.argmax(axis=1) == self.table.truth
        return self.point.target.is_positive(self.table.labels) == self.referred

    @cached_property
    def referrals(self) -> Referrals | None:
        if self.point is None:
            return None
        return Referrals.count(self.point.target.is_positive(self.table.labels), self.referred)

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        table = self.table
        found: dict[str, Estimate] = {}
        if self.referrals:
            found |= {f"referral_{name}": value for name, value in self.referrals.figures.items()}
        if self.graded:
            found["quadratic_kappa"] = quadratic_kappa(table.truth, table.outputs.argmax(axis=1))
        if self.calibrated is not None:
            found |= probability_scores(table.truth, table.outputs)
            after = probability_scores(table.truth, self.calibrated)
            found |= {f"calibrated_{name}": value for name, value in after.items()}
        return found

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
        for patient, label, row in zip(table.ids, table.labels, table.outputs, strict=True):
            called = table.classes[row.argmax()]
            if called != label:
                found.append(Disagreement(patient, label, called, row[table.classes.index(label)], row.max()))
        return sorted(found, key=lambda each: each.for_label - each.for_prediction)

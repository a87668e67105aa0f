"""What a table of predictions shows, for any kind of outcome. A figure is computed when it is first asked for."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from raamil.outcomes.table import PredictionTable
from raamil.stats.intervals import SHUFFLES, Estimate, weightings, widened
from raamil.stats.objectives import Objective
from raamil.stats.operating_point import OperatingPoint


@dataclass(frozen=True)
class Assessment:
    """Each kind of outcome has a subclass, which adds its own figures."""

    table: PredictionTable
    point: OperatingPoint | None = None
    """The operating point that gave the table its ``refer``."""
    graded: bool = False
    """Whether the table's classes are grades, in order."""

    @cached_property
    def overall(self) -> dict[str, Estimate]:
        """The figures that models are compared by."""
        found = {}
        for metric in self.table.outcome.metrics:
            observed, *resampled = self._resampled[metric.key].tolist()
            found[metric.key] = widened(metric.narrowest_interval(observed, self.table.truth), np.array(resampled))
        return found

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        """Any further figures that the table gives ground for."""
        return {}

    @property
    def metrics(self) -> dict[str, float]:
        """As MLflow shows them. Undefined figures are left out."""
        metrics: dict[str, float] = {}
        for name, estimate in (self.overall | self.estimates).items():
            if estimate.defined:
                metrics |= {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}
        return metrics

    def minus(self, baseline: Self) -> dict[str, Estimate]:
        """Each overall figure less another model's, on the same resamples of the same patients."""
        gaps = {key: ours - baseline._resampled[key] for key, ours in self._resampled.items()}
        return {key: widened(Estimate(*[float(gap[0])] * 3), gap[1:]) for key, gap in gaps.items()}

    def p_value(self, objective: Objective) -> float:
        """How often the model's own predictions, given to patients at random, do as well."""
        truth = self.table.truth
        orders = np.random.default_rng(0).permuted(np.tile(np.arange(len(truth)), (SHUFFLES, 1)), axis=1)
        one_fold = np.zeros(len(truth), int)
        shuffled = objective.by_resample(truth, one_fold, self.table.outputs[orders], np.ones(orders.shape))
        worse = (shuffled < self.overall[objective.key].value - 1e-12).sum()
        return float(1 - worse / (SHUFFLES + 1))

    def examples(self, among: Sequence[int]) -> list[int]:
        """The rows whose maps a report shows: by their output, a low, a middling and a high one."""
        ranked = sorted(among, key=lambda row: self.table.outputs[row, 0])
        return list(dict.fromkeys(ranked[int(share * len(ranked))] for share in (0.1, 0.5, 0.9) if ranked))

    @property
    def not_ok(self) -> dict[str, str]:
        """The status of each patient who is not ``ok``."""
        statuses = zip(self.table.ids, self.table.extras.get("status", ()), strict=False)
        return {patient: str(status) for patient, status in statuses if status != "ok"}

    @property
    def not_ok_counts(self) -> Counter[str]:
        return Counter(sorted(self.not_ok.values()))

    def by_group(self, groups: Mapping[str, Sequence[str]]) -> dict[str, Self]:
        """``groups`` has each group's patients. One with nobody in this table is left out."""
        rows = {patient: row for row, patient in enumerate(self.table.ids)}
        chosen = {name: [rows[patient] for patient in ids if patient in rows] for name, ids in groups.items()}
        return {name: replace(self, table=self.table.rows(numbers)) for name, numbers in chosen.items() if numbers}

    @cached_property
    def _resampled(self) -> dict[str, np.ndarray]:
        """Each metric as observed, and then on each resample."""
        table = self.table
        weights = weightings(len(table.ids))
        return {
            metric.key: metric.by_model(table.truth, table.outputs[None], weights)[:, 0]
            for metric in table.outcome.metrics
        }


def assessed(table: PredictionTable, grades: Sequence[str] = (), point: OperatingPoint | None = None) -> Assessment:
    """As its kind of outcome is, with any classes in the order of ``grades``."""
    return table.outcome.assessment(table.in_order(grades), point, graded=bool(grades))

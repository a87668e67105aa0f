"""Whether a model is wrong more often in one subgroup than in the others."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.stats import fisher_exact

from raamil.outcomes.class_assessment import ClassAssessment

ENOUGH_PATIENTS = 20
"""With fewer of a diagnosis in a subgroup, even a large gap would often be missed."""


@dataclass(frozen=True)
class Gap:
    """One subgroup against the rest of its column. Only patients of one kind count, so case mix plays no part."""

    column: str
    group: str
    kind: str | bool
    """Their class. With an operating point, whether they ought to be referred."""
    right: int
    wrong: int
    others_right: int
    others_wrong: int

    @property
    def p_value(self) -> float:
        counts = [[self.right, self.wrong], [self.others_right, self.others_wrong]]
        return float(fisher_exact(counts, alternative="less").pvalue)


@dataclass(frozen=True)
class Disparity:
    worst: Gap | None
    """The clearest gap, if it is significant after Bonferroni's correction for all of them."""
    too_small: bool


def disparity(columns: Mapping[str, Mapping[str, ClassAssessment]]) -> Disparity | None:
    """From each column's subgroups. ``None`` if no column divides the patients."""
    gaps = [gap for column, groups in columns.items() if len(groups) > 1 for gap in _gaps(column, groups)]
    if not gaps:
        return None
    worst = min(gaps, key=lambda gap: gap.p_value)
    too_small = any(gap.right + gap.wrong < ENOUGH_PATIENTS for gap in gaps)
    return Disparity(worst if worst.p_value * len(gaps) < 0.05 else None, too_small)


def _gaps(column: str, groups: Mapping[str, ClassAssessment]) -> Iterator[Gap]:
    kinds = np.concatenate([_kinds(group) for group in groups.values()])
    right = np.concatenate([group.right for group in groups.values()])
    names = np.repeat(list(groups), [len(group.table.ids) for group in groups.values()])
    for name in groups:
        for kind in np.unique(kinds).tolist():
            sides = (names == name, names != name)
            counts = [int((side & hit & (kinds == kind)).sum()) for side in sides for hit in (right, ~right)]
            yield Gap(column, name, kind, *counts)


def _kinds(group: ClassAssessment) -> np.ndarray:
    return group.point.target.is_positive(group.table.labels) if group.point else np.array(group.table.labels)

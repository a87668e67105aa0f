"""Would more patients help? A quick member's cross-validated score, against how many it was trained on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from raamil.selection.optimism import draws_within
from raamil.stats.intervals import Estimate, difference, widened
from raamil.stats.objectives import Objective

SHARES = (0.125, 0.25, 0.5, 1.0)
"""Of each fold's training patients."""


@dataclass(frozen=True)
class LearningCurve:
    member: str
    patients: Sequence[int]
    scores: Sequence[Estimate]
    last_gain: Estimate
    """From the last but one to the last, on the same patients."""

    @classmethod
    def of(
        cls,
        member: str,
        by_size: Mapping[int, np.ndarray],
        truth: np.ndarray,
        strata: np.ndarray,
        folds: np.ndarray,
        figure: Objective,
    ) -> "LearningCurve":
        """``by_size`` has the out-of-fold outputs, by rising number of training patients."""
        draws = np.vstack([np.ones(len(truth)), draws_within(strata, folds)])
        alike = (np.broadcast_to(each, (len(draws), *each.shape)) for each in by_size.values())
        values = [figure.by_resample(truth, folds, each, draws) for each in alike]
        scores = [widened(figure.narrowest_interval(float(each[0]), truth), each[1:]) for each in values]
        gains = values[-1] - values[-2]
        return cls(member, list(by_size), scores, difference(float(gains[0]), gains[1:], len(truth)))


def subsample(strata: np.ndarray, among: np.ndarray, share: float) -> np.ndarray:
    """That share of each stratum, and at least two. A smaller share is part of a larger."""
    order = np.random.RandomState(0).permutation(len(strata))
    taken = np.zeros(len(strata), bool)
    for stratum in np.unique(strata):
        patients = order[(among & (strata == stratum))[order]]
        taken[patients[: max(round(share * len(patients)), 2)]] = True
    return taken

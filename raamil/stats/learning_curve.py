"""Would more patients help? A quick member's cross-validated score, against how many it was trained on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from raamil.stats.intervals import Estimate, difference, widened, wilson
from raamil.stats.objectives import Objective
from raamil.stats.optimism import draws_within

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
        cls, member: str, by_size: Mapping[int, np.ndarray], truth: np.ndarray, folds: np.ndarray, figure: Objective
    ) -> "LearningCurve":
        """``by_size`` has the out-of-fold probabilities, by rising number of training patients."""
        draws = np.vstack([np.ones(len(truth)), draws_within(truth, folds)])
        alike = (np.broadcast_to(each, (len(draws), *each.shape)) for each in by_size.values())
        values = [figure.by_resample(truth, folds, each, draws) for each in alike]
        scores = [widened(wilson(float(own[0]), figure.sample_size(truth)), own[1:]) for own in values]
        gains = values[-1] - values[-2]
        return cls(member, list(by_size), scores, difference(float(gains[0]), gains[1:], len(truth)))

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "LearningCurve":
        scores = [Estimate(**each) for each in stored["scores"]]
        return cls(stored["member"], stored["patients"], scores, Estimate(**stored["last_gain"]))


def subsample(truth: np.ndarray, among: np.ndarray, share: float) -> np.ndarray:
    """That share of each class, and at least two. A smaller share is part of a larger."""
    order, taken = np.random.RandomState(0).permutation(len(truth)), np.zeros(len(truth), bool)
    for label in np.unique(truth):
        own = order[(among & (truth == label))[order]]
        taken[own[: max(round(share * len(own)), 2)]] = True
    return taken

"""The risk from which a patient is referred, fixed so as to catch a given share of the positive patients.

A new positive patient's risk is as likely to fall in any of the n + 1 gaps between n known ones. So with the
k-th lowest of those as the threshold, the expected sensitivity is (n + 1 - k) / (n + 1), and one study's is
drawn from Beta(n + 1 - k, k). But those patients also chose the model, and new risks come from five models and not one.
So the threshold is never stricter than it pays: it is lowered as far as refers no further negative patient.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raamil.errors import InputError, listed
from raamil.stats.intervals import Estimate, wilson

_ROUNDING = 1e-9
_CLEARANCE = 1e-3
"""The share of the gap that is left above the highest negative patient who is cleared."""


@dataclass(frozen=True)
class Target:
    """What the user asks for: to refer this share of the patients who have one of these classes."""

    positive: tuple[str, ...]
    sensitivity: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "positive", tuple(self.positive))  # JSON gives a list back.

    def __str__(self) -> str:
        return f"{self.sensitivity * 100:g}% sensitivity for {' or '.join(self.positive)}"

    def is_positive(self, labels: Sequence[str]) -> np.ndarray:
        return np.array([label in self.positive for label in labels], bool)

    def risk(self, classes: Sequence[str], calibrated: np.ndarray) -> np.ndarray:
        """(..., classes) -> the calibrated probability of the positive classes together."""
        return calibrated[..., self.is_positive(classes)].sum(axis=-1)

    def rank(self, positives: int) -> int:
        """The highest k that still meets the target. Too few patients for any k are refused."""
        if rank := math.floor((1 - self.sensitivity) * (positives + 1) + _ROUNDING):
            return min(rank, positives)
        needed = math.ceil(self.sensitivity / (1 - self.sensitivity) - _ROUNDING)
        reachable = math.floor(100 * positives / (positives + 1)) / 100
        raise InputError(
            f"A sensitivity of {self.sensitivity:g} takes at least {needed} positive development patients, and "
            f"there are {positives} ({listed(self.positive)}). Add patients, or give --sensitivity {reachable:g} "
            "or less."
        )


@dataclass(frozen=True)
class OperatingPoint:
    target: Target
    threshold: float
    """A risk of this or more is referred."""
    positives: int
    """How many positive patients fixed the threshold."""

    @classmethod
    def fit(cls, target: Target, positives: np.ndarray, negatives: np.ndarray) -> "OperatingPoint":
        """From those patients' risks."""
        strictest = np.sort(positives)[target.rank(len(positives)) - 1]
        cleared = negatives[negatives < strictest]
        lowest = cleared.max() if len(cleared) else strictest
        return cls(target, float(lowest + _CLEARANCE * (strictest - lowest)), len(positives))

    @property
    def expected_sensitivity(self) -> tuple[float, float]:
        """Where nine studies in ten land, by the luck of their positive patients."""
        from scipy.special import betaincinv  # Here, since deciding takes numpy alone.

        rank = self.target.rank(self.positives)
        low, high = betaincinv(self.positives + 1 - rank, rank, [0.05, 0.95])
        return float(low), float(high)


@dataclass(frozen=True)
class Referrals:
    """Patients counted by whether they are positive and whether they were referred."""

    caught: int
    missed: int
    false_alarms: int
    cleared: int

    @classmethod
    def count(cls, positive: np.ndarray, referred: np.ndarray) -> "Referrals":
        cells = (positive & referred, positive & ~referred, ~positive & referred, ~positive & ~referred)
        return cls(*(int(cell.sum()) for cell in cells))

    @property
    def fractions(self) -> dict[str, tuple[int, int]]:
        """Each figure as so many patients out of so many."""
        return {
            "sensitivity": (self.caught, self.caught + self.missed),
            "specificity": (self.cleared, self.cleared + self.false_alarms),
            "ppv": (self.caught, self.caught + self.false_alarms),
            "npv": (self.cleared, self.cleared + self.missed),
        }

    @property
    def figures(self) -> dict[str, Estimate]:
        return {name: wilson(hits / max(total, 1), total) for name, (hits, total) in self.fractions.items()}

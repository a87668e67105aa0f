"""A measured value, such as a biomarker. A model's logit is that value, standardised."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from raamil.errors import InputError
from raamil.outcomes.assessment import Assessment
from raamil.outcomes.one_number import REFUSED, OneNumber, PatientLoss, numbers_in
from raamil.outcomes.table import Columns
from raamil.stats.intervals import Estimate, wilson
from raamil.stats.objectives import Metric, Objective
from raamil.stats.scores import ratio

FEWEST_PATIENTS = 20
"""In development. Fewer errors have no 5th and 95th percentile."""
HUBER = 1.5
"""An error of more standard deviations than this pulls on a fit no harder."""
_TAIL = 0.02
"""The share of patients at each end who do not set the scale."""
_STRATA = ("1st quarter", "2nd quarter", "3rd quarter", "4th quarter")


def _mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return ratio((weights * values).sum(axis=-1, keepdims=True), weights.sum(axis=-1, keepdims=True))


def _covariance(one: np.ndarray, other: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """It is exactly 0 for a constant, which rounding would hide."""
    one, other = (each - each[..., :1] for each in (one, other))
    return _mean((one - _mean(one, weights)) * (other - _mean(other, weights)), weights)[..., 0]


class RSquared(Objective):
    flag = key = "r2"
    name = "R²"
    lowest = -np.inf
    undefined_with = "only one value"

    def by_resample(self, truth: np.ndarray, folds: np.ndarray, outputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        errors = _mean(np.square(outputs[..., 0] - truth), weights)[:, 0]
        return 1 - ratio(errors, _covariance(truth, truth, weights))

    def pooled(self, truth: np.ndarray, folds: np.ndarray, outputs: np.ndarray, weights: np.ndarray) -> float:
        """Each patient counts once, with their mean error."""
        errors = _mean(np.square(outputs[..., 0] - truth).T, weights.T)
        return float(1 - ratio(np.nanmean(errors), truth.var()))


class MeanAbsoluteError(Metric):
    key = "mae"
    name = "mean absolute error"

    def by_resample(self, truth: np.ndarray, folds: np.ndarray, outputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return _mean(np.abs(outputs[..., 0] - truth), weights)[:, 0]


class Pearson(Metric):
    key = "pearson"
    name = "Pearson's r"

    def by_resample(self, truth: np.ndarray, folds: np.ndarray, outputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        predicted = outputs[..., 0]
        variances = _covariance(truth, truth, weights) * _covariance(predicted, predicted, weights)
        return ratio(_covariance(truth, predicted, weights), np.sqrt(variances))


@dataclass(frozen=True)
class ErrorRange:
    """The 5th and 95th percentiles of the true value less its prediction, out of fold."""

    below: float
    above: float

    def columns(self, classes: Sequence[str], outputs: np.ndarray) -> dict[str, list[float]]:
        return {"low": (outputs[:, 0] + self.below).tolist(), "high": (outputs[:, 0] + self.above).tolist()}


class ValueAssessment(Assessment):
    def p_value(self, objective: Objective) -> float:
        """Predictions in the right order can still be so far off that the average does better."""
        resampled = self._resampled[objective.key][1:]
        return max(super().p_value(objective), float(np.mean(~(resampled > 0))))

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        """``interval_coverage`` is the share of true values that lie within their 90% interval."""
        low, high = (np.array(self.table.extras[end], float) for end in ("low", "high"))
        within = (low <= self.table.truth) & (self.table.truth <= high)
        return {"interval_coverage": wilson(float(within.mean()), len(within))}


@dataclass(frozen=True)
class Continuous(OneNumber):
    column: str
    centre: float = 0.0
    scale: float = 1.0
    kind: Literal["continuous"] = "continuous"

    objectives = (RSquared(),)
    other_metrics = (MeanAbsoluteError(), Pearson())
    assessment = ValueAssessment
    regression = "ridge regression"
    constant = ("constant prediction", "the development patients' average")
    # A value's loss jitters near its least, so a longer wait finds only a luckier epoch.
    settings = OneNumber.settings | {"patience": 3}
    refuses = REFUSED | {"horizons": "gives times of follow-up, and needs --survival"}
    output_names = ("prediction",)

    @property
    def read_from(self) -> tuple[str, ...]:
        return (self.column,)

    def labels_from(self, cells: Sequence[Mapping[str, str]]) -> dict[str, str]:
        return {patient: f"{value:.12g}" for patient, value in numbers_in(self.column, cells[0]).items()}

    def describe(self, labels: Sequence[str]) -> str:
        low, median, high = np.quantile(self.truth_of(labels), [0, 0.5, 1])
        return f"Values: {low:g} to {high:g}, with a median of {median:g}"

    def settled(self, development: Sequence[str]) -> Self:
        values = self.truth_of(development)
        if len(values) < FEWEST_PATIENTS:
            raise InputError(
                f'Only {len(values)} development patients have a value of "{self.column}", and a study needs '
                f"{FEWEST_PATIENTS}. Add patients."
            )
        usual = values.clip(np.quantile(values, _TAIL, method="higher"), np.quantile(values, 1 - _TAIL, method="lower"))
        if len(set(usual)) < 3:
            raise InputError(
                f'Nearly all development patients have one of two values of "{self.column}". To predict it as '
                f"classes, give --label-column {self.column} in place of --continuous."
            )
        return replace(self, centre=float(usual.mean()), scale=float(usual.std()))

    def groups(self, labels: Sequence[str]) -> Sequence[str]:
        return [_STRATA[quarter] for quarter in self.strata(self.truth_of(labels))]

    def truth_of(self, labels: Sequence[str]) -> np.ndarray:
        return np.array(labels, float)

    def strata(self, truth: np.ndarray) -> np.ndarray:
        """Equal values stay together, so there may be fewer than four."""
        quarters = 4 * np.searchsorted(np.sort(truth), truth) // max(len(truth), 1)
        return np.unique(quarters, return_inverse=True)[1]

    def patient_loss(self, truth: np.ndarray) -> PatientLoss:
        def huber(logits: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            errors = logits - (values - self.centre) / self.scale
            slopes = np.minimum(np.maximum(errors, -HUBER), HUBER)
            return slopes * (errors - slopes / 2), slopes

        return huber

    def outputs(self, logits: np.ndarray) -> np.ndarray:
        return self.centre + self.scale * logits.astype(float)

    def logits(self, outputs: np.ndarray) -> np.ndarray:
        return (outputs - self.centre) / self.scale

    def calibrate(self, truth: np.ndarray, out_of_fold: np.ndarray, horizons: Sequence[float]) -> ErrorRange:
        """A new error is as likely to fall in any of the n + 1 gaps between n known ones, as Weibull's rule has it."""
        return ErrorRange(*np.quantile(truth - out_of_fold[:, 0], [0.05, 0.95], method="weibull").tolist())

    def truth_columns(self, labels: Sequence[str]) -> Columns:
        return {"value": [label and float(label) for label in labels]}

    def labels_in(self, columns: Columns) -> Sequence[str]:
        return [value and f"{float(value):.12g}" for value in columns["value"]]

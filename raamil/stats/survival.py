"""The statistics of censored times. ``truth`` is (patients, 2): the time, and 1 for an event or 0 for censoring."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from raamil.stats.intervals import Estimate, Z, wilson
from raamil.stats.objectives import Objective
from raamil.stats.scores import ratio

MOST_COEFFICIENT = 15.0
"""Of a standardised variable. A likelihood that still rises here has no finite maximum."""


class Concordance(Objective):
    """Harrell's: the share of pairs in which the patient with the earlier event has the higher risk.

    Equal risks count half. Only patients of one fold are compared.
    """

    flag = "c-index"
    key = "c_index"
    name = "c-index"
    undefined_with = "no event that another patient outlasts"

    def by_resample(self, truth: np.ndarray, folds: np.ndarray, outputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return ratio(*_pairs(truth, folds, outputs[..., 0], weights))

    def by_model(self, truth: np.ndarray, models: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """By matrix products, since a look scores several models on every resample."""
        comparable = _outlived_by(truth)
        in_order = (comparable * (1 + np.sign(risks - risks.T)) / 2 for risks in models)
        pairs, *ordered = ((weights @ each * weights).sum(axis=1) for each in (comparable * 1.0, *in_order))
        return ratio(np.array(ordered), pairs).T

    def pooled(self, truth: np.ndarray, folds: np.ndarray, outputs: np.ndarray, weights: np.ndarray) -> float:
        return float(ratio(*_pairs(truth, folds, outputs[..., 0], weights).sum(axis=1)))

    def narrowest_interval(self, value: float, truth: np.ndarray) -> Estimate:
        """One event's rank among the others varies as much as a proportion of three patients does."""
        return wilson(value, min(len(truth), 3 * int(truth[:, 1].sum())))


def _outlived_by(truth: np.ndarray) -> np.ndarray:
    """(patients, patients): whether the first has an event that the second is known to outlast."""
    time, event = truth.T
    later = (time > time[:, None]) | ((time == time[:, None]) & (event == 0))
    return later & (event[:, None] == 1)


def _pairs(truth: np.ndarray, folds: np.ndarray, risks: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(2, resamples): the comparable pairs that are in order, and all of them."""
    comparable = _outlived_by(truth) & (folds == folds[:, None])
    risks, weights = np.ascontiguousarray(risks.T), np.ascontiguousarray(weights.T)
    counts = np.zeros((2, weights.shape[1]))
    for patient in np.flatnonzero(comparable.any(axis=1)):
        others = weights[comparable[patient]]
        signs = np.sign(risks[patient] - risks[comparable[patient]])
        counts += weights[patient] * [(others * (1 + signs)).sum(axis=0) / 2, others.sum(axis=0)]
    return counts


def cumulative_hazard(truth: np.ndarray, relative_hazards: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Breslow's estimate, which for equal hazards is Nelson and Aalen's.

    It gives the times of the events, and the hazard before the first and after each.
    """
    times, events = np.unique(truth[truth[:, 1] == 1, 0], return_counts=True)
    at_risk = (truth[:, 0] >= times[:, None]) @ relative_hazards
    return times, np.append(0, np.cumsum(events / at_risk))


def cox(truth: np.ndarray, variable: np.ndarray) -> tuple[float, float]:
    """Cox's coefficient of one variable, with Efron's rule for ties, and its standard error.

    The error is infinite where the likelihood has no finite maximum.
    """
    from scipy.optimize import brentq

    spread = variable.std()
    if spread < 1e-9 or not truth[:, 1].any():
        return 0.0, np.inf
    standard = (variable - variable.mean()) / spread
    at_risk = np.array(list(_efron_weights(truth)))

    def moments(coefficient: float, power: int) -> np.ndarray:
        hazards = np.exp((coefficient * standard).clip(-300, 300))
        return at_risk @ (hazards * standard**power) / (at_risk @ hazards)

    def score(coefficient: float) -> float:
        return standard @ truth[:, 1] - moments(coefficient, 1).sum()

    if score(-MOST_COEFFICIENT) < 1e-6 or score(MOST_COEFFICIENT) > -1e-6:
        return np.sign(score(0)) * MOST_COEFFICIENT / spread, np.inf
    fitted = brentq(score, -MOST_COEFFICIENT, MOST_COEFFICIENT)
    information = (moments(fitted, 2) - moments(fitted, 1) ** 2).sum()
    return fitted / spread, 1 / np.sqrt(information) / spread


def _efron_weights(truth: np.ndarray) -> Iterator[np.ndarray]:
    """For each event, how far each patient is at risk. Those with an event at one time leave by equal shares."""
    time, event = truth.T
    for moment in np.unique(time[event == 1]):
        tied = (time == moment) * event
        for gone in np.arange(tied.sum()) / tied.sum():
            yield (time >= moment) - gone * tied


def hazard_ratio(truth: np.ndarray, exposed: np.ndarray) -> Estimate:
    coefficient, error = cox(truth, exposed * 1.0)
    if np.isinf(error):
        return Estimate()
    return Estimate(*np.exp(coefficient + np.array([0, -Z, Z]) * error).tolist())


def log_rank_p(truth: np.ndarray, exposed: np.ndarray) -> float:
    """Two-sided. It is NaN where there is nothing to compare."""
    from scipy.stats import logrank

    if exposed.all() or not exposed.any() or not truth[:, 1].any():
        return np.nan
    with np.errstate(all="ignore"):
        return float(logrank(_censored(truth[exposed]), _censored(truth[~exposed])).pvalue)


def kaplan_meier(truth: np.ndarray, times: np.ndarray) -> np.ndarray:
    """(3, times): the share with no event yet, and the ends of its log-log interval. NaN past all follow-up."""
    from scipy.stats import ecdf

    curve = ecdf(_censored(truth)).sf
    with warnings.catch_warnings(action="ignore"):  # There is no interval at a share of 0 or 1.
        interval = curve.confidence_interval(method="log-log")
    shares = np.array([each.evaluate(times) for each in (curve, interval.low, interval.high)])
    return np.where((times <= truth[:, 0].max()) | (shares[0] == 0), shares, np.nan)


def median_follow_up(truth: np.ndarray) -> float:
    """By the reverse Kaplan-Meier method. It is NaN where too few were censored for that."""
    times = np.unique(truth[:, 0])
    followed = kaplan_meier(np.column_stack([truth[:, 0], 1 - truth[:, 1]]), times)[0]
    return float(next(iter(times[followed <= 0.5 + 1e-9]), np.nan))


def _censored(truth: np.ndarray) -> Any:
    from scipy.stats import CensoredData

    return CensoredData.right_censored(truth[:, 0], truth[:, 1] == 0)

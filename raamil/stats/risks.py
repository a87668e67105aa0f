"""How good one risk is as a probability, and as ground for a decision. ``positive`` says who has the condition."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit, ndtri
from sklearn.linear_model import LogisticRegression

from raamil.stats.intervals import Estimate

_SMALLEST = 1e-9


def calibration_intercept(positive: np.ndarray, risk: np.ndarray) -> Estimate:
    """What must be added to every log-odds for the mean risk to be right. Under 0, the risks are too high."""
    if positive.all() or not positive.any():
        return Estimate()
    logits = _log_odds(risk)
    intercept = brentq(lambda shift: expit(logits + shift).sum() - positive.sum(), -50, 50)
    return _wald(intercept, np.ones((len(risk), 1)), expit(logits + intercept))


def calibration_slope(positive: np.ndarray, risk: np.ndarray) -> Estimate:
    """Of a logistic regression on the log-odds. Under 1, the risks are too extreme.

    It has no finite value unless the risks of those with and without the condition overlap.
    """
    logits = _log_odds(risk)
    cases = logits[positive]
    others = logits[~positive]
    if not (len(cases) and len(others)) or cases.min() >= others.max() or others.min() >= cases.max():
        return Estimate()
    centred = logits[:, None] - logits.mean()
    standard = centred / logits.std()
    model = LogisticRegression(C=1e12, tol=1e-9, max_iter=1000).fit(standard, positive)
    design = np.column_stack([np.ones(len(risk)), centred])
    return _wald(model.coef_.item() / logits.std(), design, model.predict_proba(standard)[:, 1])


def net_benefit(positive: np.ndarray, risk: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Of acting on those whose risk is at least each threshold: true positives a patient, less weighted false ones."""
    acted_on = risk >= thresholds[:, None]
    return (acted_on & positive).mean(axis=1) - (acted_on & ~positive).mean(axis=1) * thresholds / (1 - thresholds)


def _log_odds(risk: np.ndarray) -> np.ndarray:
    return logit(risk.astype(float).clip(_SMALLEST, 1 - _SMALLEST))


def _wald(value: float, design: np.ndarray, fitted: np.ndarray) -> Estimate:
    """The interval of a logistic regression's last coefficient."""
    information = design.T * (fitted * (1 - fitted)) @ design
    half = ndtri(0.975) * np.sqrt(np.linalg.inv(information)[-1, -1])
    return Estimate(float(value), float(value - half), float(value + half))

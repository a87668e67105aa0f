"""How good the risk of one condition is as a probability, and as ground for a decision."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit, ndtri
from sklearn.linear_model import LogisticRegression

from raamil.stats.intervals import Estimate, wilson

_SMALLEST = 1e-9


@dataclass(frozen=True)
class Risks:
    positive: np.ndarray
    """Who has the condition. Some do, and some do not."""
    risk: np.ndarray

    @property
    def log_odds(self) -> np.ndarray:
        return logit(self.risk.astype(float).clip(_SMALLEST, 1 - _SMALLEST))

    @property
    def intercept(self) -> Estimate:
        """What must be added to every log-odds for the mean risk to be right."""
        shift = brentq(lambda shift: expit(self.log_odds + shift).sum() - self.positive.sum(), -50, 50)
        return _wald(shift, np.ones((len(self.risk), 1)), expit(self.log_odds + shift))

    @property
    def slope(self) -> Estimate:
        """Of a logistic regression on the log-odds. It has no finite value unless the two sides' risks overlap."""
        logits = self.log_odds
        cases = logits[self.positive]
        others = logits[~self.positive]
        if cases.min() >= others.max() or others.min() >= cases.max():
            return Estimate()
        centred = logits[:, None] - logits.mean()
        standard = centred / logits.std()
        model = LogisticRegression(C=1e12, tol=1e-9, max_iter=1000).fit(standard, self.positive)
        design = np.column_stack([np.ones(len(logits)), centred])
        return _wald(model.coef_.item() / logits.std(), design, model.predict_proba(standard)[:, 1])

    def groups(self) -> list[tuple[float, Estimate]]:
        """The mean risk and the share of positives, in three to ten quantiles of risk. Equal risks stay together."""
        count = np.clip(len(self.risk) // 10, 3, 10)
        numbers = np.searchsorted(np.quantile(self.risk, np.arange(1, count) / count), self.risk)
        groups = [numbers == number for number in np.unique(numbers)]
        return [(self.risk[group].mean(), wilson(self.positive[group].mean(), group.sum())) for group in groups]

    def net_benefit(self, thresholds: np.ndarray) -> np.ndarray:
        """Of referring at each threshold: true positives a patient, less false ones weighted by its odds."""
        referred = self.risk >= thresholds[:, None]
        odds = thresholds / (1 - thresholds)
        return (referred & self.positive).mean(axis=1) - (referred & ~self.positive).mean(axis=1) * odds


def _wald(value: float, design: np.ndarray, fitted: np.ndarray) -> Estimate:
    """The interval of a logistic regression's last coefficient."""
    information = design.T * (fitted * (1 - fitted)) @ design
    half = ndtri(0.975) * np.sqrt(np.linalg.inv(information)[-1, -1])
    return Estimate(float(value), float(value - half), float(value + half))

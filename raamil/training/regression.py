"""Fitting the linear member. It chooses its own penalty, from its training patients alone."""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from raamil.nn.linear_member import LinearMember

FREEDOMS = (1, 3, 10, 30, 100)
"""scikit-learn's C times the number of features, so that the same values suit any width."""
_INNER_FOLDS = 4


def fit_linear_member(summaries: np.ndarray, truth: np.ndarray) -> LinearMember:
    with threadpool_limits(1):  # So that sums keep their order.
        scaler = StandardScaler().fit(summaries)
        standard = scaler.transform(summaries) / np.sqrt(summaries.shape[1])
        # The weights lie in the span of the patients, who are far fewer than the features.
        _, _, basis = np.linalg.svd(standard, full_matrices=False)
        reduced = standard @ basis.T
        model = _regression(_best_freedom(reduced, truth)).fit(reduced, truth)
        weight = model.coef_ @ basis / (scaler.scale_ * np.sqrt(summaries.shape[1]))
        bias = model.intercept_ - weight @ scaler.mean_
    if len(model.classes_) == 2:  # scikit-learn then keeps only the second class's logit.
        weight, bias = np.vstack([np.zeros_like(weight), weight]), np.append(0, bias)
    return LinearMember(weight, bias)


def _regression(freedom: float) -> LogisticRegression:
    return LogisticRegression(C=freedom, class_weight="balanced", solver="newton-cg")


def _best_freedom(features: np.ndarray, truth: np.ndarray) -> float:
    """The one with the lowest cross-validated log loss."""
    folds = min(_INNER_FOLDS, np.bincount(truth).min())
    if folds < 2:
        return float(np.median(FREEDOMS))
    losses = np.zeros(len(FREEDOMS))
    for training, validation in StratifiedKFold(folds).split(features, truth):
        for number, freedom in enumerate(FREEDOMS):
            model = _regression(freedom).fit(features[training], truth[training])
            predicted = model.predict_proba(features[validation])
            losses[number] -= np.log(predicted[np.arange(len(validation)), truth[validation]].clip(1e-12)).sum()
    return FREEDOMS[losses.argmin()]

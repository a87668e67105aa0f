"""Logistic regressions with balanced class weights. Each gives (classes, features) weights and (classes,) biases.

scikit-learn is imported when one is fitted, which a served model never does.
"""

from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

FREEDOMS = (1, 3, 10, 30, 100)
"""scikit-learn's C times the number of features, so that the same values suit any width."""
_INNER_FOLDS = 4

Coefficients = tuple[np.ndarray, np.ndarray]


def fit_logistic(features: np.ndarray, truth: np.ndarray) -> Coefficients:
    """On standardised features, with C = 1."""
    from sklearn.preprocessing import StandardScaler

    scaler = StandardScaler().fit(features)
    model = _regression(max_iter=2000).fit(scaler.transform(features), truth)
    weight = model.coef_ / scaler.scale_
    return _for_every_class(weight, model.intercept_ - weight @ scaler.mean_)


def fit_tuned_logistic(features: np.ndarray, truth: np.ndarray) -> Coefficients:
    """It chooses its own penalty, by cross-validation among these patients."""
    from sklearn.preprocessing import StandardScaler

    with threadpool_limits(1):  # So that sums keep their order.
        scaler = StandardScaler().fit(features)
        standard = scaler.transform(features) / np.sqrt(features.shape[1])
        # The weights lie in the span of the patients, who are far fewer than the features.
        _, _, basis = np.linalg.svd(standard, full_matrices=False)
        reduced = standard @ basis.T
        model = _regression(C=_best_freedom(reduced, truth), solver="newton-cg").fit(reduced, truth)
        weight = model.coef_ @ basis / (scaler.scale_ * np.sqrt(features.shape[1]))
        return _for_every_class(weight, model.intercept_ - weight @ scaler.mean_)


def _regression(**options: Any) -> Any:
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression(class_weight="balanced", **options)


def _for_every_class(weight: np.ndarray, bias: np.ndarray) -> Coefficients:
    """Of two classes, scikit-learn keeps only the second's logit."""
    return (np.vstack([np.zeros_like(weight), weight]), np.append(0, bias)) if len(bias) == 1 else (weight, bias)


def _best_freedom(features: np.ndarray, truth: np.ndarray) -> float:
    """The one with the lowest cross-validated log loss."""
    from sklearn.model_selection import StratifiedKFold

    folds = min(_INNER_FOLDS, np.bincount(truth).min())
    if folds < 2:
        return float(np.median(FREEDOMS))
    losses = np.zeros(len(FREEDOMS))
    for training, validation in StratifiedKFold(folds).split(features, truth):
        for number, freedom in enumerate(FREEDOMS):
            model = _regression(C=freedom, solver="newton-cg").fit(features[training], truth[training])
            predicted = model.predict_proba(features[validation])
            losses[number] -= np.log(predicted[np.arange(len(validation)), truth[validation]].clip(1e-12)).sum()
    return FREEDOMS[losses.argmin()]

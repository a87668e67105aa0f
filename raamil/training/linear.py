"""Models that need no attention: the linear member, logistic regression on mean tokens, and the majority class."""

from dataclasses import dataclass

import numpy as np
import safetensors.numpy
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from raamil.cohort.patients import FOLDS
from raamil.nn.linear_member import LinearMember
from raamil.training.regression import fit_linear_member


@dataclass(frozen=True)
class LinearBaseline:
    """One linear classifier for each fold. The majority class is the one with no weights."""

    weight: np.ndarray
    """(folds, classes, D)."""
    bias: np.ndarray
    """(folds, classes)."""

    def by_fold(self, features: np.ndarray) -> np.ndarray:
        """(patients, D) -> probabilities, (folds, patients, classes)."""
        return softmax(features @ self.weight.swapaxes(1, 2) + self.bias[:, None], axis=-1)

    def out_of_fold(self, features: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """(patients, classes): each patient's probabilities from the one fold that did not train on them."""
        return self.by_fold(features)[folds, np.arange(len(folds))]

    def member(self, fold: int) -> LinearMember:
        return LinearMember(self.weight[fold], self.bias[fold])

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save({"weight": self.weight, "bias": self.bias})

    @classmethod
    def from_bytes(cls, content: bytes) -> "LinearBaseline":
        return cls(**safetensors.numpy.load(content))


def fit_linear_members(summaries: np.ndarray, truth: np.ndarray, folds: np.ndarray) -> LinearBaseline:
    members = [fit_linear_member(summaries[folds != fold], truth[folds != fold]) for fold in range(FOLDS)]
    weights = np.ascontiguousarray([member.weight for member in members])
    return LinearBaseline(weights, np.array([member.bias for member in members]))


def fit_majority(features: np.ndarray, truth: np.ndarray, folds: np.ndarray) -> LinearBaseline:
    """Gives everyone the class shares of the training patients."""
    counts = np.array([np.bincount(truth[folds != fold]) for fold in range(FOLDS)])
    return LinearBaseline(np.zeros((*counts.shape, features.shape[1])), np.log(counts))


def fit_logistic(features: np.ndarray, truth: np.ndarray, folds: np.ndarray) -> LinearBaseline:
    """Standardised features, balanced class weights and C = 1. Nothing is tuned."""
    weights, biases = [], []
    for fold in range(FOLDS):
        x, y = features[folds != fold], truth[folds != fold]
        scaler = StandardScaler().fit(x)
        model = LogisticRegression(class_weight="balanced", max_iter=2000).fit(scaler.transform(x), y)
        weight = model.coef_ / scaler.scale_
        bias = model.intercept_ - weight @ scaler.mean_
        if len(model.classes_) == 2:  # scikit-learn then keeps only the second class's logit.
            weight, bias = np.vstack([np.zeros_like(weight), weight]), np.append(0, bias)
        weights.append(weight)
        biases.append(bias)
    return LinearBaseline(np.ascontiguousarray(weights), np.array(biases))

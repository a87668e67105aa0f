"""Test-set figures with 95% intervals, paired differences between models, and a test of skill.

``truth`` holds class numbers, and ``probabilities`` is (patients, classes).
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from raamil.stats import scores

RESAMPLES = 2000
SHUFFLES = 9999
Z = 1.959963984540054
"""A 95% interval reaches this many standard errors."""
_Z2 = Z**2


@dataclass(frozen=True)
class Estimate:
    """A figure and its 95% interval. All three are NaN where the figure is undefined."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan

    @property
    def defined(self) -> bool:
        return not math.isnan(self.value)


@dataclass(frozen=True)
class ClassFigures:
    support: int
    sensitivity: Estimate
    specificity: Estimate
    roc_auc: Estimate
    pr_auc: Estimate


@dataclass(frozen=True)
class Figures:
    overall: dict[str, Estimate]
    """``accuracy``, ``weighted_f1``, and one-against-rest ``roc_auc`` and ``pr_auc`` weighted by support."""
    classes: tuple[ClassFigures, ...]
    confusion: np.ndarray
    """True classes down, predicted classes across."""


def wilson(share: float, count: float) -> Estimate:
    """Wilson's score interval for a proportion, which keeps its width at 0 and at 1."""
    if count == 0 or math.isnan(share):
        return Estimate()
    centre = (share * count + _Z2 / 2) / (count + _Z2)
    half = math.sqrt(_Z2 * (max(share * (1 - share), 0) * count + _Z2 / 4)) / (count + _Z2)
    return Estimate(share, max(0.0, min(centre - half, share)), min(1.0, max(centre + half, share)))


def widened(floor: Estimate, resampled: np.ndarray) -> Estimate:
    """The bootstrap's percentile interval, widened where needed to contain ``floor``.

    Near a perfect score the bootstrap is too narrow, and at one it has no width at all.
    """
    if not floor.defined or np.isnan(resampled).all():
        return floor
    low, high = np.nanpercentile(resampled, [2.5, 97.5])
    return Estimate(floor.value, float(min(low, floor.low)), float(max(high, floor.high)))


def difference(value: float, resampled: np.ndarray, patients: int) -> Estimate:
    """The interval of a figure from -1 to 1 that compares two raters or two models.

    Two that agree on all of n patients may still disagree on a share of others, so it is never narrower than that.
    """
    if math.isnan(value):
        return Estimate()
    value, unseen = float(value), wilson(0.0, patients).high
    return widened(Estimate(value, max(value - unseen, -1), min(value + unseen, 1)), resampled)


def confusion_matrix(truth: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    one_hot = np.eye(probabilities.shape[1], dtype=int)
    return one_hot[truth].T @ one_hot[probabilities.argmax(axis=1)]


def evaluate(truth: np.ndarray, probabilities: np.ndarray) -> Figures:
    count, confusion = len(truth), confusion_matrix(truth, probabilities)
    overall, roc, pr = _resampled(truth, probabilities)

    def estimate(values: np.ndarray, patients: float) -> Estimate:
        return widened(wilson(float(values[0]), patients), values[1:])

    def proportion(hits: int, patients: int) -> Estimate:
        return wilson(float(hits / max(patients, 1)), patients)

    classes = []
    for label, row in enumerate(confusion):
        support = int(row.sum())
        others, false_alarms = count - support, confusion[:, label].sum() - row[label]
        classes.append(
            ClassFigures(
                support,
                sensitivity=proportion(row[label], support),
                specificity=proportion(others - false_alarms, others),
                roc_auc=estimate(roc[label], min(support, others)),
                pr_auc=estimate(pr[label], support),
            )
        )
    # A ROC-AUC is only as sure as the smaller of its two groups, and a weighted mean of them as this many patients.
    sizes = confusion.sum(axis=1)
    effective = {"roc_auc": 1 / ((sizes / count) ** 2 / np.minimum(sizes, count - sizes).clip(1)).sum()}
    if len(sizes) == 2:  # Both classes' areas are then one and the same figure.
        effective["roc_auc"] = sizes.min()
    estimates = {name: estimate(values, effective.get(name, count)) for name, values in overall.items()}
    return Figures(estimates | {"accuracy": proportion(confusion.trace(), count)}, tuple(classes), confusion)


def paired_differences(truth: np.ndarray, model: np.ndarray, baseline: np.ndarray) -> dict[str, Estimate]:
    """``model`` minus ``baseline``, both scored on the same resamples of the patients."""
    theirs = _resampled(truth, baseline)[0]
    gaps = {name: ours - theirs[name] for name, ours in _resampled(truth, model)[0].items()}
    return {name: difference(gap[0], gap[1:], len(truth)) for name, gap in gaps.items()}


def balanced_figures(truth: np.ndarray, probabilities: np.ndarray) -> dict[str, Estimate]:
    """``balanced_accuracy`` and ``macro_auc``, in which each class that these patients have counts alike."""
    labels, sizes = np.unique(truth, return_counts=True)
    if len(labels) < 2:
        return {"balanced_accuracy": Estimate(), "macro_auc": Estimate()}
    weights = weightings(len(truth))
    predicted = probabilities.argmax(axis=1)
    recalls = np.mean([scores.accuracy(truth, predicted, weights * (truth == label)) for label in labels], axis=0)
    areas = np.mean([scores.roc_auc(truth == label, probabilities[:, label], weights) for label in labels], axis=0)
    # A mean of the classes' proportions is as sure as one proportion of this many patients.
    effective = len(labels) ** 2 / (1 / sizes).sum()
    return {
        "balanced_accuracy": widened(wilson(float(recalls[0]), effective), recalls[1:]),
        "macro_auc": widened(wilson(float(areas[0]), sizes.min() if len(labels) == 2 else effective), areas[1:]),
    }


def quadratic_kappa(truth: np.ndarray, predicted: np.ndarray) -> Estimate:
    """Cohen's, of grades as numbers: a near miss counts for less. It is undefined where one grade is all there is."""
    weights = weightings(len(truth)) / len(truth)
    observed = weights @ (truth - predicted) ** 2
    by_chance = weights @ (truth**2 + predicted**2) - 2 * (weights @ truth) * (weights @ predicted)
    kappas = 1 - scores.ratio(observed, by_chance.round(9))
    return difference(kappas[0], kappas[1:], len(truth))


def permutation_p(
    truth: np.ndarray, probabilities: np.ndarray, shuffles: int = SHUFFLES, of: str = "weighted_f1"
) -> float:
    """How often the model's own predictions, given to patients at random, reach its ``weighted_f1`` or ``roc_auc``."""
    patients = np.arange(len(truth))[:, None]
    orders = np.hstack([patients, np.random.default_rng(0).permuted(np.tile(patients, shuffles), axis=0)])
    if of == "roc_auc":
        from scipy.stats import rankdata  # Here, since a served model takes numpy alone.

        # The weighted AUC rises with each class's sum of ranks, divided by the number of other patients.
        others = (len(truth) - np.bincount(truth)[truth]).clip(1)
        figures = (1 / others) @ rankdata(probabilities, axis=0)[orders, truth[:, None]] / len(truth)
    else:
        figures = scores.weighted_f1(truth, probabilities.argmax(axis=1)[orders])
    return float(np.mean(figures >= figures[0] - 1e-12))


@lru_cache(maxsize=2)
def weightings(patients: int) -> np.ndarray:
    """Everyone once, and then the resamples. A report scores several models on the same ones."""
    weights = np.asfortranarray(np.vstack([np.ones(patients), scores.resamples(patients, RESAMPLES)]))
    weights.flags.writeable = False
    return weights


def _resampled(truth: np.ndarray, probabilities: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
    """The overall figures and each class's two areas: first as observed, then on each resample."""
    weights = weightings(len(truth))
    positives = [truth == label for label in range(probabilities.shape[1])]
    support = np.array([weights @ positive for positive in positives])
    predicted = probabilities.argmax(axis=1)
    overall = {
        "accuracy": scores.accuracy(truth, predicted, weights),
        "weighted_f1": scores.weighted_f1(truth, predicted, weights),
    }
    areas = []
    for name, area in (("roc_auc", scores.roc_auc), ("pr_auc", scores.pr_auc)):
        each = np.array([area(*pair, weights) for pair in zip(positives, probabilities.T, strict=True)])
        overall[name] = scores.ratio(np.nansum(each * support, axis=0), (support * ~np.isnan(each)).sum(axis=0))
        areas.append(each)
    return overall, areas[0], areas[1]

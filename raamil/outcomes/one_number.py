"""What survival and a continuous value share: each is read from columns of numbers, and a model gives one number.

A kind states each patient's loss and its slope. The network, the ridge regression and the blend all minimise that.
"""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from threadpoolctl import threadpool_limits

from raamil.errors import InputError, listed
from raamil.nn.settings import TrainingSettings
from raamil.outcomes.outcome import BlendLoss, Outcome
from raamil.stats.logistic import Coefficients
from raamil.tables.values import Numbers

if TYPE_CHECKING:
    from raamil.nn.loss import Loss

PatientLoss = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From patients' logits and their truth to each one's loss, and its slope in their logit."""

PENALTIES = (1000, 300, 100, 30, 10, 3, 1, 0.3, 0.1)
"""The ridge's, for features scaled to a mean squared length of 1."""
_INNER_FOLDS = 5
_OF_CLASSES = "is about the classes of a diagnosis, and this study predicts a number"
REFUSED = {
    **dict.fromkeys(("positive", "sensitivity", "class_order", "label_column"), _OF_CLASSES),
    **dict.fromkeys(("objective", "focal_gamma", "label_smoothing", "epoch_rule", "typical_cells"), _OF_CLASSES),
    "annotations": "teaches the detector of abnormal cells, which only a study of a diagnosis has",
    "relabel": "takes diagnoses. Correct the cohort's own table, and evaluate --again shows both results",
}


class OneNumber(Outcome):
    names = ()
    # A fold's few patients choose an epoch better by the loss than by a figure.
    settings = {"focal_gamma": 0.0, "label_smoothing": 0.0, "epoch_rule": "loss", "standardise": True}  # noqa: RUF012

    @abstractmethod
    def patient_loss(self, truth: np.ndarray) -> PatientLoss:
        """Given the training patients' truth. It is least at a logit of about 0 for a patient who is not known."""

    def spelling(self, label: str) -> str:
        return label

    def loss(self, truth: np.ndarray, settings: TrainingSettings) -> "Loss":
        from raamil.nn.loss import SlopeLoss

        return SlopeLoss(self.patient_loss(truth))

    def fit_linear(self, features: np.ndarray, truth: np.ndarray, *, tuned: bool = False) -> Coefficients:
        """It always chooses its penalty, since no one value suits both a few columns and a thousand features."""
        centre = features.mean(axis=0)
        deviations = features.std(axis=0)
        scale = np.where(deviations > 1e-9, deviations, np.inf) * np.sqrt(features.shape[1])
        standard = (features - centre) / scale
        loss = self.patient_loss(truth)
        with threadpool_limits(1):  # So that sums keep their order.
            *_, fitted = _ridges(standard, truth, loss, PENALTIES[: _best_penalty(standard, truth, loss) + 1])
        weight = fitted[1:] / scale
        return weight[None], fitted[:1] - weight @ centre

    def fit_constant(self, truth: np.ndarray) -> np.ndarray:
        return np.zeros(1)

    def spread(self, outputs: np.ndarray) -> float:
        return max(float(np.sqrt(np.square(self.logits(outputs)).mean())), 1e-6)

    def blend_loss(self, truth: np.ndarray, counts: np.ndarray) -> BlendLoss:
        patient_loss = self.patient_loss(truth)

        def total(logits: np.ndarray) -> tuple[float, np.ndarray]:
            losses, slopes = patient_loss(logits[..., 0], truth)
            return (counts * losses).sum(), (counts * slopes)[..., None]

        return total

    def losses(self, truth: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return self.patient_loss(truth)(self.logits(outputs)[:, 0], truth)[0]

    def gains(self, truth: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return self.losses(truth, self.outputs(np.zeros_like(outputs))) - self.losses(truth, outputs)


def numbers_in(column: str, cells: Mapping[str, str]) -> dict[str, float]:
    """By patient. A blank cell gives nothing, and any other that is no plain number is refused."""
    given = {patient: text for patient, text in cells.items() if text}
    style = Numbers.of(given.values()) or Numbers()
    numbers = {patient: number for patient, text in given.items() if (number := style.read(text)) is not None}
    if odd := [f'"{text}" ({patient})' for patient, text in given.items() if patient not in numbers]:
        raise InputError(
            f'the column "{column}" must hold numbers, and has {listed(odd)}. Write one plain number for each '
            "patient, in one unit and with no mark between thousands, or leave the cell empty."
        )
    return numbers


def _best_penalty(features: np.ndarray, truth: np.ndarray, loss: PatientLoss) -> int:
    """The place in ``PENALTIES`` of the one with the lowest cross-validated loss."""
    folds = np.arange(len(truth)) % _INNER_FOLDS
    totals = np.zeros(len(PENALTIES))
    for fold in np.unique(folds):
        out = folds == fold
        fits = np.array(_ridges(features[~out], truth[~out], loss, PENALTIES))
        totals += loss(fits[:, :1] + fits[:, 1:] @ features[out].T, truth[out])[0].sum(axis=1)
    return int(totals.argmin())


def _ridges(features: np.ndarray, truth: np.ndarray, loss: PatientLoss, penalties: Sequence[float]) -> list[np.ndarray]:
    """The bias and then the weights, for each penalty. Each fit starts from the one before."""
    from scipy.optimize import minimize

    def penalised(values: np.ndarray, penalty: float) -> tuple[float, np.ndarray]:
        weights = values[1:]
        losses, slopes = loss(values[0] + features @ weights, truth)
        gradient = np.append(slopes.sum(), slopes @ features + penalty * weights)
        return losses.sum() + penalty * weights @ weights / 2, gradient

    fits = [np.zeros(1 + features.shape[1])]
    for penalty in penalties:
        fits.append(minimize(penalised, fits[-1], args=(penalty,), jac=True, method="L-BFGS-B", tol=1e-6).x)
    return fits[1:]

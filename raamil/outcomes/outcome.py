"""All that training, tuning and serving know of what is predicted.

``truth`` is (patients, ...). ``logits`` and ``outputs`` are (..., patients, width): what a model computes, and what it
reports. To add a kind, write a frozen dataclass with a ``kind`` that subclasses ``Outcome``, and add it to
``AnyOutcome``. Import torch only inside methods, so that listing studies does not wait for it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np

from raamil.nn.settings import TrainingSettings
from raamil.stats.decisions import DecisionRules, Readings
from raamil.stats.logistic import Coefficients
from raamil.stats.objectives import Metric, Objective
from raamil.stats.operating_point import Target

if TYPE_CHECKING:
    from raamil.nn.loss import Loss

Columns = Mapping[str, Sequence[object]]
BlendLoss = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""From (fits, patients, width) logits to the fits' total loss, and its gradient in those logits."""


class Labelled(Protocol):
    """A patient of a cohort, or of a study."""

    @property
    def id(self) -> str: ...

    @property
    def label(self) -> str: ...


class Outcome(ABC):
    objectives: ClassVar[tuple[Objective, ...]]
    """What a search may maximise. Each is logged for every fold, and has a corrected figure."""
    other_metrics: ClassVar[tuple[Metric, ...]]
    """Those that are only reported."""

    @property
    def main_metric(self) -> Objective:
        """The default objective. It also chooses the epoch, unless the loss does."""
        return self.objectives[0]

    @property
    def headline_metrics(self) -> tuple[Metric, ...]:
        """Those that are logged for every epoch, and kept in the hold-out record."""
        return (*self.other_metrics, self.main_metric)

    def objective(self, flag: str) -> Objective:
        return next(each for each in self.objectives if each.flag == flag)

    @property
    @abstractmethod
    def width(self) -> int:
        """How many numbers a model gives for one patient."""

    @abstractmethod
    def truth(self, patients: Sequence[Labelled]) -> np.ndarray: ...

    @abstractmethod
    def strata(self, truth: np.ndarray) -> np.ndarray:
        """(patients,): the numbers of the groups whose sizes a sample or a resample keeps."""

    @abstractmethod
    def loss(self, truth: np.ndarray, settings: TrainingSettings) -> "Loss":
        """A network's, given its training patients' truth."""

    @abstractmethod
    def fit_linear(self, features: np.ndarray, truth: np.ndarray, *, tuned: bool = False) -> Coefficients:
        """The weights and biases of the logits. A ``tuned`` fit chooses its penalty among these patients."""

    @abstractmethod
    def fit_constant(self, truth: np.ndarray) -> np.ndarray:
        """(width,): the best logits for a patient of whom nothing is known."""

    @abstractmethod
    def outputs(self, logits: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def logits(self, outputs: np.ndarray) -> np.ndarray:
        """The inverse of ``outputs``. Members are blended on this scale."""

    @abstractmethod
    def spread(self, outputs: np.ndarray) -> float:
        """The typical size of a member's logits, above 0. They are divided by it before they are blended."""

    @abstractmethod
    def blend_loss(self, truth: np.ndarray, counts: np.ndarray) -> BlendLoss:
        """What the blend's weights minimise. ``counts`` is (fits, patients): how often each patient counts."""

    @abstractmethod
    def losses(self, truth: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """(patients,): each one's loss, by which the scout ranks the scales."""

    @abstractmethod
    def gains(self, truth: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """(patients,): how far each one's loss is below that of guessing."""

    @abstractmethod
    def to_csv(self, patients: Sequence[Labelled], outputs: np.ndarray, extras: Columns | None = None) -> bytes:
        """A ``predictions.csv``, with any further columns."""

    @abstractmethod
    def from_csv(self, content: bytes) -> tuple[np.ndarray, Columns]:
        """The outputs, and the further columns as text."""

    @abstractmethod
    def columns(self, by_fold: np.ndarray) -> dict[str, Any]:
        """One patient's result as the server gives it, from their (folds, width) outputs."""

    @abstractmethod
    def fit_decisions(self, truth: np.ndarray, readings: Readings, target: Target | None) -> DecisionRules:
        """The rules that travel with a model, from its development patients."""

    @abstractmethod
    def load_decisions(self, folder: Path) -> DecisionRules | None: ...

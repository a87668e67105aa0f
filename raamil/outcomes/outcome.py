"""All that the rest of raamil knows of what is predicted.

A patient's ``label`` is their outcome as one text. ``truth`` is those in numbers, as (patients, ...). ``logits`` and
``outputs`` are (..., patients, width): what a model computes, and what it reports.

To add a kind, write a frozen dataclass with a ``kind`` that subclasses ``Outcome``, and add it to ``AnyOutcome``.
Import torch only inside methods, so that listing studies does not wait for it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

import numpy as np

from raamil.errors import InputError
from raamil.nn.settings import TrainingSettings
from raamil.outcomes.assessment import Assessment
from raamil.outcomes.table import Columns, PredictionTable
from raamil.stats.logistic import Coefficients
from raamil.stats.objectives import Metric, Objective

if TYPE_CHECKING:
    from raamil.nn.loss import Loss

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
    other_metrics: ClassVar[tuple[Metric, ...]] = ()
    """Those that are only reported."""
    assessment: ClassVar[type[Assessment]]
    regression: ClassVar[str]
    """The name of its linear fit."""
    constant: ClassVar[tuple[str, str]]
    """The name of the prediction that knows nothing of the patient, and what that gives everyone."""
    settings: ClassVar[Mapping[str, Any]] = {}
    """The training settings that it has in place of a preset's."""
    refuses: ClassVar[Mapping[str, str]]
    """The options that have no meaning for it, each with the reason."""

    names: Sequence[str]
    """Its classes, if it has any."""

    @property
    def metrics(self) -> tuple[Metric, ...]:
        return (*self.objectives, *self.other_metrics)

    @property
    def main_metric(self) -> Objective:
        """The default objective. It also chooses the epoch, unless the loss does."""
        return self.objectives[0]

    @property
    def headline_metrics(self) -> tuple[Metric, ...]:
        """Those that are logged for every epoch, and kept in the hold-out record."""
        return (*self.other_metrics, self.main_metric)

    def objective(self, flag: str) -> Objective:
        return next((each for each in self.objectives if each.flag == flag), self.main_metric)

    @property
    def width(self) -> int:
        """How many numbers a model gives for one patient."""
        return len(self.output_names)

    def truth(self, patients: Sequence[Labelled]) -> np.ndarray:
        return self.truth_of([patient.label for patient in patients])

    def table(
        self, patients: Sequence[Labelled], outputs: np.ndarray, extras: Columns | None = None
    ) -> PredictionTable:
        ids = [patient.id for patient in patients]
        labels = [patient.label for patient in patients]
        return PredictionTable(self, ids, labels, outputs.reshape(-1, self.width), extras or {})

    def columns(self, by_fold: np.ndarray) -> dict[str, Any]:
        """One patient's result as the server gives it, from their (folds, width) outputs."""
        return {name: value for name, (value,) in self.output_columns(by_fold.mean(axis=0)[None]).items()}

    @property
    def read_from(self) -> tuple[str, ...]:
        """The table's columns that state it, in place of a diagnosis."""
        return ()

    def labels_from(self, cells: Sequence[Mapping[str, str]]) -> dict[str, str]:
        """The label of each patient who has one, from each of those columns by patient. A missing value is empty."""
        return {}

    def require_meaning(self, given: Iterable[str], called: Callable[[str], str] = str) -> None:
        """Refuse the first of these options or settings that has no meaning here."""
        if name := next((name for name in given if name in self.refuses), None):
            raise InputError(f"{called(name)} {self.refuses[name]}. Leave it out.")

    @abstractmethod
    def describe(self, labels: Sequence[str]) -> str:
        """A cohort's labels, for a line that goes on to say where they were read."""

    @abstractmethod
    def settled(self, development: Sequence[str]) -> Self:
        """With all that a study takes from its development patients' labels. Too few of them are refused."""

    def require_horizons(self, development: Sequence[str], horizons: Sequence[float]) -> None:  # noqa: B027
        """Refuse times at which nothing can be predicted."""

    @abstractmethod
    def spelling(self, label: str) -> str | None:
        """Another table's label as this study writes it, or ``None`` if its model does not know that label."""

    @abstractmethod
    def groups(self, labels: Sequence[str]) -> Sequence[str]:
        """For each patient, the name of the stratum that a split spreads evenly."""

    @abstractmethod
    def truth_of(self, labels: Sequence[str]) -> np.ndarray: ...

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
    def calibrate(self, truth: np.ndarray, out_of_fold: np.ndarray, horizons: Sequence[float]) -> Any:
        """What the development patients show an output to mean: one of ``AnyCalibration``."""

    @property
    @abstractmethod
    def output_names(self) -> Sequence[str]:
        """The columns that hold the outputs."""

    def output_columns(self, outputs: np.ndarray) -> Columns:
        return dict(zip(self.output_names, outputs.T.tolist(), strict=True))

    @abstractmethod
    def truth_columns(self, labels: Sequence[str]) -> Columns:
        """The labels, as a table of predictions shows them."""

    @abstractmethod
    def labels_in(self, columns: Columns) -> Sequence[str]:
        """The inverse of ``truth_columns``."""

"""What the Python API gives back."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from raamil.errors import InputError

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, eq=False)
class Audit:
    """What ``check`` found. A study can start on the cohort if ``errors`` is empty."""

    patients: "DataFrame" = field(repr=False)
    errors: list[str]
    warnings: list[str]
    summary: str = field(repr=False)
    """What the command prints."""


@dataclass(frozen=True, eq=False)
class Evaluation:
    """One look: a numbered, recorded scoring of the hold-out or of an external cohort."""

    look: int
    version: int
    """The model version that was scored."""
    figures: "DataFrame"
    """A row for each figure, with its ``value`` and the ``low`` and ``high`` ends of its 95% interval."""
    predictions: "DataFrame" = field(repr=False)
    amended: "DataFrame | None" = None
    """The same figures against corrected labels, if the look has any."""


@dataclass(frozen=True, eq=False)
class Comparison:
    """Studies compared on their common development patients, by corrected weighted F1, or AUC if all maximised it."""

    patients: int
    studies: "DataFrame"
    """A row for each study, with its ``value`` and the ``low`` and ``high`` ends of its 95% interval."""
    differences: "DataFrame"
    """The same for each pair of studies: the first minus the second."""
    optimism: float
    """How much the best study's figure is flattered by having been picked from these."""
    summary: str = field(repr=False)
    """What the command prints."""


class IncompletePrediction(InputError):
    """Some patients could not be predicted. ``predictions`` has the others."""

    def __init__(self, errors: list[str], predictions: "DataFrame") -> None:
        super().__init__(errors, predictions)
        self.errors = errors
        self.predictions = predictions

    def __str__(self) -> str:
        return "\n".join(self.errors)

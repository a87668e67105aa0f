"""What the Python API gives back, and what it raises."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from raamil.errors import InputError, MachineError, SearchFailed
from search.redaction import redacted

if TYPE_CHECKING:
    from pandas import DataFrame

_STORE_LIBRARIES = {"mlflow", "optuna", "sqlalchemy", "sqlite3", "psycopg2", "requests", "urllib3"}
_REFUSED = re.compile(r"error code 40[13]|40[13] Client Error")
"""As MLflow words it for its API, and as requests does for its artifacts."""
_LOG_IN = (
    "Log in with MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD. At first only an experiment's creator "
    "may write to it, so ask them or the server's administrator for EDIT on the study's experiment, and on the "
    "hold-out record's, which all studies share."
)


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
class CrossValidation:
    """A nested cross-validation's results."""

    name: str
    figures: "DataFrame"
    """A row for each pooled figure, with its ``value`` and the ``low`` and ``high`` ends of its 95% interval."""
    folds: "DataFrame" = field(repr=False)
    predictions: "DataFrame" = field(repr=False)
    summary: str = field(repr=False)
    """What the command prints."""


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
    looks: "DataFrame | None" = None
    """The differences between their looks at the same patients, if they have any."""


class IncompletePrediction(InputError):
    """Some patients could not be predicted. ``predictions`` has the others."""

    def __init__(self, errors: list[str], predictions: "DataFrame") -> None:
        super().__init__(errors, predictions)
        self.errors = errors
        self.predictions = predictions

    def __str__(self) -> str:
        return "\n".join(self.errors)


@contextmanager
def machine_errors() -> Iterator[None]:
    """Raise a failure of the disk or of a store, and no other, as a ``MachineError`` that says what to do."""
    try:
        yield
    except (InputError, MachineError, SearchFailed):
        raise
    except Exception as error:
        cause = " ".join(redacted(str(error)).partition("[SQL:")[0].split())[:600]
        if getattr(error, "error_code", "") in ("PERMISSION_DENIED", "UNAUTHENTICATED") or _REFUSED.search(cause):
            raise MachineError(f"the MLflow server does not permit this: {cause}\n{_LOG_IN}") from error
        if type(error).__module__.split(".")[0] in _STORE_LIBRARIES:
            advice = "" if "upgrade" in cause else "\nCheck that its server is running and that its disk has room."
            raise MachineError(f"the MLflow or Optuna store failed: {cause}{advice}") from error
        if isinstance(error, OSError):
            raise MachineError(f"{cause}\nCheck that the disk has room and may be written to.") from error
        raise

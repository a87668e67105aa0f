"""The platform around raamil: the ``raamil`` command, and ``Workspace`` for Python.

The names in ``__all__`` are its stable surface; the submodules' other names are internal.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from raamil.errors import InputError, MachineError, SearchFailed
    from search.workflows.results import Audit, Comparison, Evaluation, IncompletePrediction
    from search.workflows.workspace import Study, Workspace

__all__ = [
    "Audit",
    "Comparison",
    "Evaluation",
    "IncompletePrediction",
    "InputError",
    "MachineError",
    "SearchFailed",
    "Study",
    "Workspace",
]
_HOMES = ("raamil.errors", "search.workflows.results", "search.workflows.workspace")

# MLflow and the model hub read these when they are imported. Our users hold patient data.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
# MLflow's default waits minutes in silence for a server that has gone; a study can simply be resumed.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "WARNING")


def __getattr__(name: str) -> Any:
    # Imported on first use, so that a worker does not import the floors above it.
    if name not in __all__:
        raise AttributeError(f"module 'search' has no attribute {name!r}")
    return next(getattr(home, name) for home in map(import_module, _HOMES) if hasattr(home, name))

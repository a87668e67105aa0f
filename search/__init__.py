"""The platform around raamil: the ``raamil`` command, and ``Workspace`` for Python.

The names in ``__all__`` are its stable surface; the submodules' other names are internal.
"""

import os

# MLflow and the model hub read these when they are imported. Our users hold patient data.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
# By default MLflow waits minutes in silence for a server that has gone. A study can be resumed.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "WARNING")

from raamil.errors import InputError, MachineError, SearchFailed
from search.workflows.results import Audit, Comparison, CrossValidation, Evaluation, IncompletePrediction
from search.workflows.workspace import Study, Workspace

__all__ = [
    "Audit",
    "Comparison",
    "CrossValidation",
    "Evaluation",
    "IncompletePrediction",
    "InputError",
    "MachineError",
    "SearchFailed",
    "Study",
    "Workspace",
]

"""Telling a failure of the disk or of a store from a fault in raamil."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from raamil.errors import InputError, MachineError, SearchFailed
from search.redaction import redacted

_STORE_LIBRARIES = {"mlflow", "optuna", "sqlalchemy", "sqlite3", "psycopg2", "requests", "urllib3"}
_REFUSED = re.compile(r"error code 40[13]|40[13] Client Error")
"""As MLflow words it for its API, and as requests does for its artifacts."""
_LOG_IN = (
    "Log in with MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD. At first only an experiment's creator "
    "may write to it, so ask them or the server's administrator for EDIT on the study's experiment, and on the "
    "hold-out record's, which all studies share."
)


@contextmanager
def machine_errors() -> Iterator[None]:
    """Raise such a failure as a ``MachineError`` that says what to do."""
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

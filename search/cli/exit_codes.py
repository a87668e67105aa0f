"""Running a command: its exit code, and how it reports a failure."""

import logging
import os
import re
import sys
import traceback
import warnings
from collections.abc import Callable
from typing import NoReturn

from raamil.errors import InputError, MachineError, SearchFailed
from search.cli.interrupts import Interrupts
from search.own_process import collect_rarely, skip_last_collection
from search.redaction import redact_logs, redacted

_STORE_LIBRARIES = {"mlflow", "optuna", "sqlalchemy", "sqlite3", "psycopg2", "requests", "urllib3"}
_REFUSED = re.compile(r"error code 40[13]|40[13] Client Error")
"""As MLflow words it for its API, and as requests does for its artifacts."""


def run_command(command: Callable[[], int | None]) -> NoReturn:
    """Exit with 0 when done, 2 for wrong input, 130 when interrupted, and 1 for anything else."""
    interrupts = Interrupts()
    collect_rarely()
    redact_logs()
    logging.getLogger("mlflow.store.db.utils").disabled = True  # It logs, with the SQL, each error that it then raises.
    warnings.filterwarnings("ignore", module=r"PIL\.")  # Our own errors say the same, with the file's name.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        code = command() or 0
    except (KeyboardInterrupt, Exception) as error:
        # A library that is interrupted may raise some other error on its way out.
        stopped = (130, "Interrupted. The same command carries on from here.")
        code, message = stopped if interrupts.arrived else _explain(error)
        print(redacted(message), file=sys.stderr)
    if interrupts.arrived:
        # An interrupt inside a library's thread pool can leave a thread that Python's exit would wait for forever.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)
    skip_last_collection()
    sys.exit(code)


def _explain(error: BaseException) -> tuple[int, str]:
    if isinstance(error, InputError):
        return 2, f"Error: {error}"
    if isinstance(error, SearchFailed):
        return 1, f"Error: {error}"
    cause = " ".join(redacted(str(error)).partition("[SQL:")[0].split())[:600]
    resume = "Finished work is kept: when that is mended, run the same command again."
    if isinstance(error, MachineError):
        return 1, f"Error: {error}\n{resume}"
    if getattr(error, "error_code", "") in ("PERMISSION_DENIED", "UNAUTHENTICATED") or _REFUSED.search(cause):
        advice = (
            "Log in with MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD. At first only an experiment's creator "
            "may write to it, so ask them or the server's administrator for EDIT on the study's experiment, and on the "
            "hold-out record's, which all studies share."
        )
        return 1, f"Error: the MLflow server does not permit this: {cause}\n{advice} {resume}"
    if type(error).__module__.split(".")[0] in _STORE_LIBRARIES:
        advice = "" if "upgrade" in cause else "Check that its server is running and that its disk has room. "
        return 1, f"Error: the MLflow or Optuna store failed: {cause}\n{advice}{resume}"
    if isinstance(error, OSError):
        return 1, f"Error: {cause}\nCheck that the disk has room and may be written to. {resume}"
    return 1, "".join(traceback.format_exception(error))

"""Running a command: its exit code, and how it reports a failure."""

import logging
import os
import sys
import traceback
import warnings
from collections.abc import Callable
from typing import NoReturn

from raamil.errors import InputError, MachineError, SearchFailed
from search.cli.interrupts import Interrupts
from search.own_process import collect_rarely, skip_last_collection
from search.redaction import redact_logs, redacted
from search.workflows.failures import machine_errors


def run_command(command: Callable[[], int | None]) -> NoReturn:
    """Exit with 0 when done, 2 for wrong input, 130 when interrupted, and 1 for anything else."""
    interrupts = Interrupts()
    collect_rarely()
    redact_logs()
    logging.getLogger("mlflow.store.db.utils").disabled = True  # It logs, with the SQL, each error that it then raises.
    warnings.filterwarnings("ignore", module=r"PIL\.")  # Our own errors say the same, with the file's name.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        with machine_errors():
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
    if isinstance(error, MachineError):
        return 1, f"Error: {error}\nFinished work is kept: when that is mended, run the same command again."
    return 1, "".join(traceback.format_exception(error))

"""Running a command: its exit code, how it reports a failure, and how a signal stops it."""

import gc
import logging
import os
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable
from types import FrameType
from typing import NoReturn

from raamil.errors import InputError, MachineError, SearchFailed
from search import stopping
from search.own_process import ONE_THREAD, RARELY, reuse_freed_memory
from search.redaction import redact_logs, redacted
from search.workflows.results import machine_errors

GRACE_SECONDS = 3.0
"""How long a download, or a store call that hangs, may go on after a signal. The tidying up gets twice that."""


def run_command(command: Callable[[], int | None]) -> NoReturn:
    """Exit with 0 when done, 2 for wrong input, 130 when interrupted, and 1 for anything else."""
    interrupts = Interrupts()
    gc.set_threshold(RARELY)
    reuse_freed_memory()
    os.environ.update(ONE_THREAD | dict(os.environ))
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
    gc.freeze()  # Python's exit would spend a second on a last collection.
    sys.exit(code)


def _explain(error: BaseException) -> tuple[int, str]:
    if isinstance(error, InputError):
        return 2, f"Error: {error}"
    if isinstance(error, SearchFailed):
        return 1, f"Error: {error}"
    if isinstance(error, MachineError):
        return 1, f"Error: {error}\nFinished work is kept: when that is mended, run the same command again."
    return 1, "".join(traceback.format_exception(error))


class Interrupts:
    """Takes over the signal handlers: Ctrl-C and SIGTERM ask to stop, and it insists if that is not honoured."""

    def __init__(self) -> None:
        self.arrived = False
        self._overdue = False
        self._signalled = threading.Event()
        threading.Thread(target=self._insist, daemon=True).start()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._on_signal)

    def _on_signal(self, _number: int, _frame: FrameType | None) -> None:
        if self._overdue:
            self._overdue = False
            stopping.pending = False
            raise KeyboardInterrupt
        if not self.arrived:
            self.arrived = True
            stopping.pending = True
            self._signalled.set()

    def _insist(self) -> None:
        self._signalled.wait()
        time.sleep(GRACE_SECONDS)
        if not stopping.pending:
            time.sleep(2 * GRACE_SECONDS)
        while True:
            self._overdue = True
            os.kill(os.getpid(), signal.SIGTERM)  # Only a signal breaks into a system call.
            time.sleep(2 * GRACE_SECONDS)

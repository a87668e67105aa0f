"""Turning Ctrl-C and SIGTERM into one ``KeyboardInterrupt``, raised where it does no harm."""

import _thread
import signal
import sys
import threading
import time
import traceback
from types import FrameType
from typing import Any, NoReturn

GRACE_SECONDS = 5.0
"""How long a store call, and then the tidying up, may go on undisturbed after a signal."""
_STORES = ("mlflow.store.", "optuna.storages.", "sqlalchemy.")


class Interrupts:
    """Takes over the process's signal handlers.

    Python raises a handler's exception at whatever line is running. Inside a store that can leave a
    transaction open, whose lock then blocks the tidying up; inside a finaliser it is printed and lost.
    In both cases a profile hook raises it at the first call or return outside them.
    """

    def __init__(self) -> None:
        self._first: float | None = None
        self._raised = False
        self._other_unraisable, sys.unraisablehook = sys.unraisablehook, self._on_unraisable
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._on_signal)

    @property
    def arrived(self) -> bool:
        return self._first is not None

    def _on_signal(self, _number: int, frame: FrameType | None) -> None:
        if self._first is None:
            self._first = time.monotonic()
            if not _in_a_store(frame):
                self._raise()
            _thread.start_new_thread(self._insist, ())  # ``threading`` takes locks that this thread may hold.
            sys.setprofile(self._on_call)
        elif time.monotonic() - self._first >= GRACE_SECONDS:
            self._raise()

    def _on_call(self, frame: FrameType, _event: str, _argument: object) -> None:
        if frame.f_globals is not globals() and not _in_a_store(frame):
            self._raise()

    def _on_unraisable(self, lost: Any) -> None:
        if lost.exc_type is KeyboardInterrupt:
            self._raised = False
            sys.setprofile(self._on_call)
        else:
            self._other_unraisable(lost)

    def _raise(self) -> NoReturn:
        sys.setprofile(None)
        self._raised = True
        raise KeyboardInterrupt

    def _insist(self) -> None:
        """Break into a store call that hangs."""
        time.sleep(GRACE_SECONDS)
        if not self._raised and hasattr(signal, "pthread_kill"):
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def _in_a_store(frame: FrameType | None) -> bool:
    return any(str(each.f_globals.get("__name__")).startswith(_STORES) for each, _ in traceback.walk_stack(frame))

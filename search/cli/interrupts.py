"""Turning Ctrl-C and SIGTERM into a request to stop, and insisting if it is not honoured."""

import os
import signal
import threading
import time
from types import FrameType

from search import stopping

GRACE_SECONDS = 3.0
"""How long a download, or a store call that hangs, may go on after a signal. The tidying up gets twice that."""


class Interrupts:
    """Takes over the process's signal handlers."""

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
            stopping.take_request()
            raise KeyboardInterrupt
        if not self.arrived:
            self.arrived = True
            stopping.request()
            self._signalled.set()

    def _insist(self) -> None:
        self._signalled.wait()
        time.sleep(GRACE_SECONDS)
        if not stopping.is_pending():
            time.sleep(2 * GRACE_SECONDS)
        while True:
            self._overdue = True
            os.kill(os.getpid(), signal.SIGTERM)  # Only a signal breaks into a system call.
            time.sleep(2 * GRACE_SECONDS)

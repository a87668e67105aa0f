"""A request to stop, which is honoured between store calls.

A signal handler's exception is raised at whatever line is running. Inside a store that can leave a transaction
open, whose lock then blocks the tidying up; inside a finaliser it is printed and lost. So the commands' handler
only asks, and the work calls ``check`` wherever it is safe to stop.
"""

import threading

_pending = False
faults: list[Exception] = []
"""What a background thread has found that must stop the work. It is raised by ``check``, once."""


def request() -> None:
    global _pending
    _pending = True


def is_pending() -> bool:
    return _pending


def take_request() -> bool:
    """Whether a stop is waiting. It is given out once, so that the tidying up can use the stores."""
    global _pending
    was_pending = _pending
    _pending = False
    return was_pending


def check() -> None:
    if threading.current_thread() is not threading.main_thread():
        return
    if take_request():
        raise KeyboardInterrupt
    if faults:
        raise faults.pop()

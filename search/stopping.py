"""A request to stop, which is honoured between store calls.

A signal handler's exception is raised at whatever line is running. Inside a store that can leave a transaction
open, whose lock then blocks the tidying up; inside a finaliser it is printed and lost. So the commands' handler
only asks, and the work calls ``check`` wherever it is safe to stop.
"""

import threading

pending = False
"""Whether a stop is waiting. It is raised by ``check``, once, so that the tidying up can use the stores."""
faults: list[Exception] = []
"""What a background thread has found that must stop the work. It is raised by ``check``, once."""


def check() -> None:
    global pending
    if threading.current_thread() is not threading.main_thread():
        return
    if pending:
        pending = False
        raise KeyboardInterrupt
    if faults:
        raise faults.pop()

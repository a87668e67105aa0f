"""Progress on standard error. Users' text is printed as it is, never as markup."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from search import stopping
from search.redaction import redacted

# In a notebook rich would give each line a box of its own, and a bar would need widgets.
_errors = Console(stderr=True, force_jupyter=False, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str) -> None:
    stopping.check()
    _errors.print(redacted(message).encode(errors="backslashreplace").decode())


def warn(*messages: object) -> None:
    for message in messages:
        say(f"Warning: {message}")


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, title in enumerate(header):
        grid.add_column(Text(title), justify="right" if index else "left")
    for row in rows:
        grid.add_row(*(Text(str(cell)) for cell in row))
    plain = Console(width=200, color_system=None)
    with plain.capture() as capture:
        plain.print(grid)
    return capture.get().rstrip()


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def size(count: float) -> str:
    """A number of bytes."""
    return f"{count / 1e6:.1f} MB" if count < 1e9 else f"{count / 1e9:.1f} GB"


@contextmanager
def progress(title: str) -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal; in a log or a notebook, a line at the start, every half minute, and at the end."""
    times = (TimeElapsedColumn(), TimeRemainingColumn())
    columns = (TextColumn(title, markup=False), BarColumn(), MofNCompleteColumn(), *times)
    bar = Progress(*columns, console=_errors, refresh_per_second=2, redirect_stdout=False)
    task = bar.add_task(title, total=None)
    started = time.monotonic()
    last_line = -math.inf

    def update(done: int, total: int) -> None:
        nonlocal last_line
        stopping.check()
        bar.update(task, completed=done, total=total)
        if _errors.is_terminal:
            bar.start()
        elif done == total or time.monotonic() - last_line > 30:
            last_line = time.monotonic()
            say(f"{title}: {done} of {total}{_time_left(last_line - started, done, total)}")

    try:
        yield update
        (shown,) = bar.tasks
        if shown.total is not None and shown.completed < shown.total:  # The last items were skipped.
            update(int(shown.total), int(shown.total))
    finally:
        if bar.live.is_started:
            bar.stop()


def _time_left(elapsed: float, done: int, total: int) -> str:
    if elapsed <= 10 or not 0 < done < total:
        return ""
    return f", about {duration(elapsed * (total - done) / done)} left"

"""Running a function over many images on all the cores that the process may use."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from joblib import cpu_count

Item = TypeVar("Item")
Result = TypeVar("Result")
Progress = Callable[[int, int], None]
"""Told how many items are done, and how many there are."""


def usable_cores() -> int:
    """Honours CPU affinity and container quotas."""
    return int(cpu_count())


def in_threads(
    function: Callable[[Item], Result], items: Sequence[Item], progress: Progress | None = None
) -> list[Result]:
    """``map`` in order. Pillow and torch release the interpreter's lock while they work."""
    pool = ThreadPoolExecutor(min(usable_cores(), 16))  # Each thread may hold a full-size image.
    try:
        results = []
        for result in pool.map(function, items):
            results.append(result)
            if progress is not None:
                progress(len(results), len(items))
        return results
    finally:
        pool.shutdown(cancel_futures=True)

"""Running a function over many images on all the cores that the process may use."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import psutil
from joblib import cpu_count

_GROUPS = Path("/proc/self/cgroup")
_GROUP_FOLDER = Path("/sys/fs/cgroup")
Item = TypeVar("Item")
Result = TypeVar("Result")
Progress = Callable[[int, int], None]
"""Told how many items are done, and how many there are."""


def usable_cores() -> int:
    """Honours CPU affinity and container quotas."""
    return int(cpu_count())


def usable_memory() -> int:
    """In bytes. Honours the limits of Linux's control groups, as containers and SLURM set them."""
    limits = [psutil.virtual_memory().total]
    for line in _GROUPS.read_text().splitlines() if _GROUPS.exists() else ():
        _, controller, group = line.split(":", 2)
        innermost = _GROUP_FOLDER / controller / group.lstrip("/")
        folders = (innermost, *innermost.parents)
        files = (folder / name for folder in folders for name in ("memory.max", "memory.limit_in_bytes"))
        texts = (file.read_text().strip() for file in files if file.is_relative_to(_GROUP_FOLDER) and file.exists())
        limits += [int(text) for text in texts if text.isdigit()]
    return int(min(limits))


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

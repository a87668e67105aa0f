"""Timing functions side by side, and watching a command's processes."""

import os
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

Row = tuple[str, str]


class Line(NamedTuple):
    """A line of a command's progress."""

    text: str
    cpu: float
    """The driver's own seconds by then."""
    time: float


def interleaved(functions: Mapping[str, Callable[[], object]], rounds: int, burst: int = 1) -> dict[str, float]:
    """Median seconds a call. Taking turns lets a drift in the machine's speed reach them all alike."""
    times: dict[str, list[float]] = {name: [] for name in functions}
    for _ in range(rounds + 1):
        for name, function in functions.items():
            started = time.perf_counter()
            for _ in range(burst):
                function()
            times[name].append((time.perf_counter() - started) / burst)
    return {name: statistics.median(seconds[1:]) for name, seconds in times.items()}


class Watched:
    """``python -m search.<words>``, run to its end or until it prints ``stop_at``."""

    def __init__(self, words: Sequence[object], folder: Path, cores: int | None = None, stop_at: str = "\0") -> None:
        self.started, self.peak_memory = time.time(), 0
        self.worker_seconds: dict[int, float] = {}
        self.lines: list[Line] = []
        before = os.times()
        command = [sys.executable, "-m", f"search.{words[0]}", *map(str, words[1:])]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as run:
            driver = psutil.Process(run.pid)
            if cores is not None:
                driver.cpu_affinity(driver.cpu_affinity()[:cores])
            threading.Thread(target=self._sample, args=(driver,), daemon=True).start()
            for line in run.stderr or ():
                self.lines.append(Line(line, sum(driver.cpu_times()[:2]), time.time()))
                if stop_at in line:
                    run.terminate()
        if run.returncode not in (0, 130):
            raise SystemExit("".join(line.text for line in self.lines))
        self.wall = time.time() - self.started
        self.cpu = sum(os.times()[2:4]) - sum(before[2:4])

    def _sample(self, driver: psutil.Process) -> None:
        while driver.is_running():
            with suppress(psutil.Error):
                family = [driver, *driver.children(recursive=True)]
                # Resident sizes count shared libraries once for each process, so this errs on the high side.
                self.peak_memory = max(self.peak_memory, sum(member.memory_info().rss for member in family))
                for member in family:
                    if "worker_process" in " ".join(member.cmdline()):
                        self.worker_seconds[member.pid] = sum(member.cpu_times()[:2])
            time.sleep(0.25)

    def line(self, text: str) -> Line:
        return next(line for line in self.lines if text in line.text)

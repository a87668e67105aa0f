"""Handing fold jobs to workers, and trying again when a worker is lost."""

import math
import os
import traceback
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, Protocol

import torch

import raamil
from raamil.devices import choose_device, usable_gpus
from raamil.errors import InputError, MachineError
from raamil.training.jobs import Diverged, FoldJob, FoldResult
from search import console, stopping

ATTEMPTS = 3
_OF_THE_MACHINE = (OSError, ImportError, MachineError, InputError)
"""A full disk, a broken install, a damaged cache, a missing device."""

Outcome = FoldResult | Diverged


@dataclass(frozen=True)
class Lost:
    """A job gave no result. One loss does not tell whether the job or the machine is to blame."""

    reason: str
    traceback: str = ""
    """Empty unless the training itself raised an error."""


@dataclass(eq=False)
class Task:
    job: Any
    """A ``FoldJob``, or on a cluster an ``EncodeJob``."""
    on_done: Callable[[Any], None]
    on_lost: Callable[[Lost], None] | None = None
    attempts: int = 0


class Executor(Protocol):
    def has_room(self) -> bool:
        """Whether a worker is free."""

    def submit(self, task: Task) -> None:
        """Give the task to a free worker."""

    def collect(self) -> list[tuple[Task, Outcome | Lost]]:
        """Wait up to a second for tasks to end."""

    def close(self) -> None:
        """Abandon whatever still runs."""


class FoldQueue:
    """Runs jobs, and calls each one's ``on_done`` in the driver's own thread."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._waiting = deque[Task]()

    def has_room(self) -> bool:
        return not self._waiting and self._executor.has_room()

    def add(self, job: Any, on_done: Callable[[Any], None], on_lost: Callable[[Lost], None] | None = None) -> None:
        """A job that is lost at every attempt goes to ``on_lost``. With none, it stops the run."""
        self._waiting.append(Task(job, on_done, on_lost))
        self._dispatch()

    def run(self, job: FoldJob) -> Outcome:
        """Wait for one job. Others go on meanwhile."""
        outcomes: list[Outcome] = []
        self.add(job, outcomes.append)
        while not outcomes:
            self.advance()
        return outcomes[0]

    def advance(self) -> None:
        """Wait a moment for outcomes, and deliver them."""
        self._dispatch()
        ended = self._executor.collect()
        stopping.check()
        for task, outcome in ended:
            if not isinstance(outcome, Lost):
                task.on_done(outcome)
            elif task.attempts < ATTEMPTS:
                console.warn(f"{task.job.name} was lost, and will be tried again: {outcome.reason}")
                self._waiting.appendleft(task)
            elif task.on_lost is not None:
                task.on_lost(outcome)
            else:
                raise machine_failure(task.job.name, outcome)

    def _dispatch(self) -> None:
        while self._waiting and self._executor.has_room():
            task = self._waiting.popleft()
            task.attempts += 1
            self._executor.submit(task)


def machine_failure(job: str, lost: Lost) -> MachineError:
    return MachineError(
        f"{job} was lost {ATTEMPTS} times: {lost.reason}\n"
        "If memory ran out, use fewer workers, or give each of a cluster's more. No trial was used up."
    )


def run_job(job: FoldJob, device: str, worker: int, workers: int = 1) -> Outcome | Lost:
    """What a worker does with a job, on this machine or on a cluster. ``workers`` share this machine's GPUs."""
    try:
        compiled = Path(raamil.__file__).parent / "training" / "__pycache__"
        compiled.mkdir(exist_ok=True)
        TemporaryFile(dir=compiled).close()
    except OSError:  # Numba would turn to the home folder, which many containers have read-only too.
        os.environ.setdefault("NUMBA_CACHE_DIR", str(job.cache.root / "numba"))
    try:
        from raamil.training.trainer import train_fold  # Only workers need Numba.

        chosen = choose_device(device, worker)
        if chosen.type == "cuda":
            torch.cuda.set_device(chosen)  # Else every worker also takes memory on the first GPU.
            return train_fold(job, chosen, sharers=math.ceil(workers / len(usable_gpus())))
        return train_fold(job, chosen)
    except Exception as error:
        reason = f"{type(error).__name__}: {error}"
        return Lost(reason, "" if isinstance(error, _OF_THE_MACHINE) else traceback.format_exc())

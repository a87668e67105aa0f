"""Handing fold jobs to workers, and trying again when a worker is lost."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from raamil.devices import choose_device, keep_freed_memory
from raamil.errors import MachineError
from raamil.training.jobs import Diverged, FoldJob, FoldResult
from search import console

ATTEMPTS = 3

Outcome = FoldResult | Diverged


@dataclass(frozen=True)
class Lost:
    """The worker died or failed. That says nothing about the trial."""

    reason: str


@dataclass(eq=False)
class Task:
    job: FoldJob
    on_done: Callable[[Outcome], None]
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
        self._executor, self._waiting = executor, deque[Task]()

    def has_room(self) -> bool:
        return not self._waiting and self._executor.has_room()

    def add(self, job: FoldJob, on_done: Callable[[Outcome], None]) -> None:
        self._waiting.append(Task(job, on_done))
        self._dispatch()

    def advance(self) -> None:
        """Wait a moment for outcomes, and deliver them."""
        self._dispatch()
        for task, outcome in self._executor.collect():
            if not isinstance(outcome, Lost):
                task.on_done(outcome)
            elif task.attempts < ATTEMPTS:
                console.warn(f"Fold {task.job.fold} was lost, and will be trained again: {outcome.reason}")
                self._waiting.appendleft(task)
            else:
                raise MachineError(
                    f"Fold {task.job.fold} was lost {ATTEMPTS} times: {outcome.reason}\n"
                    "If memory ran out, use fewer workers. No trial was used up."
                )

    def _dispatch(self) -> None:
        while self._waiting and self._executor.has_room():
            task = self._waiting.popleft()
            task.attempts += 1
            self._executor.submit(task)


def run_job(job: FoldJob, device: str, worker: int) -> Outcome | Lost:
    """What a worker does with a job, on this machine or on a cluster."""
    keep_freed_memory()
    try:
        from raamil.training.trainer import train_fold  # Only workers need Numba.

        return train_fold(job, choose_device(device, worker))
    except Exception as error:  # Out of memory, a full disk, a damaged cache: the driver decides what follows.
        return Lost(f"{type(error).__name__}: {error}")

"""Worker processes on this machine. Each has its own pipe, so a killed one takes only its fold with it."""

import multiprocessing
import os
import signal
import threading
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import TYPE_CHECKING

from search.cli.commands import collect_garbage_rarely

if TYPE_CHECKING:  # A worker imports this module, and must watch its parent before it waits for torch.
    from search.workers.fold_queue import Lost, Outcome, Task


class _Worker:
    def __init__(self, device: str, index: int) -> None:
        context = multiprocessing.get_context("spawn")  # A fork would inherit locks, threads and CUDA.
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, device, index), daemon=True)
        # Ctrl-C reaches the whole group, and is the driver's to answer. A child inherits the ignoring of it.
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            self.process.start()
        finally:
            signal.signal(signal.SIGINT, handler)
        theirs.close()
        self.task: Task | None = None

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()


class LocalPool:
    """Workers start when they are first needed."""

    def __init__(self, size: int, device: str) -> None:
        self._size, self._device, self._workers = size, device, dict[int, _Worker]()

    def _free(self) -> list[int]:
        return [n for n in range(self._size) if n not in self._workers or self._workers[n].task is None]

    def has_room(self) -> bool:
        return bool(self._free())

    def submit(self, task: "Task") -> None:
        index = self._free()[0]
        if index not in self._workers:
            self._workers[index] = _Worker(self._device, index)
        self._workers[index].task = task
        with suppress(OSError):  # It is dead already, which ``collect`` will find.
            self._workers[index].pipe.send(task.job)

    def collect(self) -> "list[tuple[Task, Outcome | Lost]]":
        from search.workers.fold_queue import Lost

        ready, ended = wait([worker.pipe for worker in self._workers.values()], timeout=1), []
        for index, worker in list(self._workers.items()):
            if worker.pipe not in ready:
                continue
            try:
                outcome = worker.pipe.recv()
            except (EOFError, OSError):
                self._workers.pop(index).stop()
                outcome = Lost(f"its worker ended with exit code {worker.process.exitcode}.")
            if worker.task is not None:
                ended.append((worker.task, outcome))
            worker.task = None
        return ended

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].stop()


def _serve(pipe: Connection, device: str, index: int) -> None:
    threading.Thread(target=_die_with_parent, daemon=True).start()
    collect_garbage_rarely()
    with suppress(EOFError, OSError):
        while True:
            job = pipe.recv()
            from search.workers.fold_queue import run_job

            pipe.send(run_job(job, device, index))


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)

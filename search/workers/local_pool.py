"""Worker processes on this machine. Each has its own pipes, so a killed one takes only its fold with it."""

import os
import pickle
import subprocess
import sys
import threading
from contextlib import suppress
from queue import Empty, SimpleQueue

from search.own_process import ONE_THREAD
from search.workers import worker_process
from search.workers.fold_queue import Lost, Outcome, Task

_Inbox = SimpleQueue[tuple["_Worker", bytes | None]]
"""Each worker's pickled outcomes, and then ``None`` when it has ended."""


class _Worker:
    def __init__(self, device: str, index: int, workers: int, inbox: _Inbox) -> None:
        self.index = index
        self.task: Task | None = None
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", worker_process.__name__, device, str(index), str(workers)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | ONE_THREAD | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            # Ctrl-C goes to a whole group of processes, and is the driver's to answer.
            process_group=0,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        threading.Thread(target=self._listen, args=(inbox,), daemon=True).start()

    def _listen(self, inbox: _Inbox) -> None:
        assert self.process.stdout is not None
        with self.process.stdout as pipe:
            for message in worker_process.messages(pipe):
                inbox.put((self, message))
        inbox.put((self, None))

    def start(self, task: Task) -> None:
        assert self.process.stdin is not None
        self.task = task
        with suppress(OSError):  # It is dead already, which its listener will report.
            worker_process.send(self.process.stdin, task.job)

    def stop(self) -> None:
        assert self.process.stdin is not None
        self.process.kill()
        self.process.wait()
        with suppress(OSError):
            self.process.stdin.close()


class LocalPool:
    """Workers start when they are first needed."""

    def __init__(self, size: int, device: str) -> None:
        self._size = size
        self._device = device
        self._workers: dict[int, _Worker] = {}
        self._inbox = _Inbox()

    def _free(self) -> list[int]:
        return [n for n in range(self._size) if n not in self._workers or self._workers[n].task is None]

    def has_room(self) -> bool:
        return bool(self._free())

    def submit(self, task: Task) -> None:
        index = self._free()[0]
        if index not in self._workers:
            self._workers[index] = _Worker(self._device, index, self._size, self._inbox)
        self._workers[index].start(task)

    def collect(self) -> list[tuple[Task, Outcome | Lost]]:
        try:
            worker, message = self._inbox.get(timeout=0.2)
        except Empty:
            return []
        task = worker.task
        worker.task = None
        if message is None:
            self._workers.pop(worker.index).stop()
            outcome = Lost(f"its worker ended with exit code {worker.process.returncode}.")
        else:
            outcome = pickle.loads(message)
        return [] if task is None else [(task, outcome)]

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].stop()

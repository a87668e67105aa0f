"""The same fold jobs on a Dask cluster. Its workers need no shared disk and no database.

A worker is sent each entry of the token cache once, when a job first needs it there, and keeps it in its scratch
folder. A job is then pinned to one worker. The driver's cache stays the source, so no worker's loss takes tokens
with it.
"""

import pkgutil
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import raamil
from raamil.errors import InputError, MachineError
from raamil.features.cache import TokenCache
from raamil.files import write_atomically
from raamil.training.jobs import FoldJob
from search import console
from search.workers.fold_queue import ATTEMPTS, Lost, Outcome, Task, run_job

try:
    import distributed
except ImportError:
    raise InputError('--cluster needs Dask. In raamil\'s folder, run: pip install ".[cluster]"') from None

PAUSE_SECONDS = 60.0
"""How long a worker may stay paused for memory before it is given up."""
_PAUSE_ADVICE = "Give it more memory, or start it with --memory-limit 0."
_IMAGES_A_MESSAGE = 128
_one_fold_at_a_time = threading.Lock()  # Torch's random state belongs to the whole process.


class DaskCluster:
    def __init__(self, address: str, device: str) -> None:
        try:
            self._client = distributed.Client(address, timeout=15, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"--cluster {address}: no Dask scheduler answers ({error}). Start it, or correct the address."
            ) from None
        self._device = device
        self._waiting_said = False
        self._paused_since: dict[str, float] = {}
        self._running: dict[str, tuple[Task, Any]] = {}
        self._stocked: dict[str, set[str]] = {}
        """The driver's paths of the entries that each worker holds. Jobs differ in their cache and in its keys."""
        self._workers: list[str] = []
        self._failures = Counter[str]()

    def _free(self) -> list[str]:
        # A broken node fails fast and is free again at once, so it would use up every attempt.
        awake = [worker for worker in self._workers if worker not in self._paused_since]
        healthy = [worker for worker in awake if self._failures[worker] < ATTEMPTS - 1]
        return [worker for worker in healthy or awake if worker not in self._running]

    def has_room(self) -> bool:
        return bool(self._free())

    def submit(self, task: Task) -> None:
        worker = self._free()[0]
        future: Any
        try:
            if worker not in self._stocked:
                self._require_same_version(worker)
            self._stock(worker, task.job)
            future = self._client.submit(_train, task.job, self._device, workers=[worker], pure=False)
        except ModuleNotFoundError as error:
            raise InputError(f"The Dask worker {worker} cannot import raamil ({error}). Install it there.") from None
        except (OSError, KeyError) as error:  # It has gone, or its disk is full.
            future = Lost(f"the worker {worker} could not take the tokens ({error}).")
        self._running[worker] = (task, future)

    def _require_same_version(self, worker: str) -> None:
        # Asked through the standard library: another release may not have this module, or may have it elsewhere.
        version = self._client.run(pkgutil.resolve_name, "raamil:__version__", workers=[worker])[worker]
        if version != raamil.__version__:
            raise InputError(f"The Dask worker {worker} has raamil {version}. Install {raamil.__version__} there.")

    def _stock(self, worker: str, job: FoldJob) -> None:
        held = self._stocked.setdefault(worker, set())
        unchecked = [key for key in job.keys if job.cache.path(key) not in held]
        if not unchecked:
            return
        missing = self._client.run(_missing, job.cache, unchecked, workers=[worker])[worker]
        for start in range(0, len(missing), _IMAGES_A_MESSAGE):
            keys = missing[start : start + _IMAGES_A_MESSAGE]
            entries = {key: Path(job.cache.path(key)).read_bytes() for key in keys}
            self._client.run(_receive, job.cache, entries, workers=[worker])
        console.say(f"Sent the tokens of {len(missing)} images to the worker {worker}.")
        held.update(map(job.cache.path, unchecked))

    def collect(self) -> list[tuple[Task, Outcome | Lost]]:
        time.sleep(0.2)
        try:
            if self._client.status != "running":
                raise ConnectionError(self._client.status)
            self._survey()
        except OSError as error:
            raise MachineError("The connection to the Dask scheduler was lost.") from error
        if not (self._workers or self._waiting_said):
            console.say("Waiting for a Dask worker to join.")
        self._waiting_said = not self._workers
        ended = []
        for worker, (task, future) in list(self._running.items()):
            if (outcome := self._outcome(worker, future)) is not None:
                ended.append((task, outcome))
                del self._running[worker]
                self._failures[worker] = self._failures[worker] + 1 if isinstance(outcome, Lost) else 0
                if isinstance(outcome, Lost):
                    self._stocked.pop(worker, None)  # Its copy of the tokens is checked before its next job.
        if self._workers and not (self._running or ended) and all(map(self._given_up, self._workers)):
            raise MachineError(f"Every Dask worker has paused for lack of memory. {_PAUSE_ADVICE}")
        return ended

    def _survey(self) -> None:
        """Near its memory limit a worker pauses: it finishes a job that has begun, and begins no other."""
        workers = self._client.scheduler_info(n_workers=-1)["workers"]
        paused = [worker for worker, facts in workers.items() if facts["status"] == "paused"]
        for worker in paused - self._paused_since.keys():
            console.warn(f"The Dask worker {worker} has paused for lack of memory. {_PAUSE_ADVICE}")
        self._paused_since = {worker: self._paused_since.get(worker, time.monotonic()) for worker in paused}
        self._workers = sorted(workers)

    def _given_up(self, worker: str) -> bool:
        return worker in self._paused_since and time.monotonic() - self._paused_since[worker] > PAUSE_SECONDS

    def _outcome(self, worker: str, future: Any) -> Outcome | Lost | None:
        if isinstance(future, Lost):
            return future
        if future.done():
            try:
                return future.result(timeout=60)
            except Exception as error:  # The worker died before it could hand the result over.
                reason = f"the worker {worker} failed ({type(error).__name__}: {error})."
        elif self._given_up(worker) and not self._client.call_stack([future]):
            reason = f"the worker {worker} stayed paused."
        elif worker in self._workers:
            return None
        else:
            reason = f"the worker {worker} left the cluster."
        future.cancel()
        return Lost(reason)

    def close(self) -> None:
        with suppress(OSError):
            self._client.close()


def _on(worker: Any, cache: TokenCache) -> TokenCache:
    return replace(cache, root=Path(worker.local_directory) / "raamil")


def _missing(cache: TokenCache, keys: list[str], dask_worker: Any) -> list[str]:
    local = _on(dask_worker, cache)
    return [key for key in keys if not local.holds(key)]


def _receive(cache: TokenCache, entries: dict[str, bytes], dask_worker: Any) -> None:
    for key, entry in entries.items():
        write_atomically(Path(_on(dask_worker, cache).path(key)), entry)


def _train(job: FoldJob, device: str) -> Outcome | Lost:
    with _one_fold_at_a_time:
        return run_job(replace(job, cache=_on(distributed.get_worker(), job.cache)), device, 0)

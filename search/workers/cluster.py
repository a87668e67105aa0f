"""The same fold jobs on a Dask cluster, and encoding too. For folds, its workers need no shared disk or database.

A worker is sent each entry of the token cache once, when a job first needs it there, and keeps it in its scratch
folder. A job is then pinned to one worker. The driver's cache stays the source, so no worker's loss takes tokens
with it.
"""

import math
import pkgutil
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import raamil
from raamil.errors import InputError, MachineError, listed
from raamil.features.cache import TokenCache
from raamil.files import make_folder
from raamil.nn.bag import Bag
from raamil.training.jobs import FoldJob
from search import console
from search.workers.encode_jobs import EncodeJob, run_encode_job, take_encoder, unseen_files
from search.workers.fold_queue import ATTEMPTS, Lost, Outcome, Task, run_job

try:
    import distributed
except ImportError:
    raise InputError('--cluster needs Dask. In raamil\'s folder, run: pip install ".[cluster]"') from None

PAUSE_SECONDS = 60.0
"""How long a worker may stay paused for memory before it is given up."""
_PAUSE_ADVICE = "Give it more memory, or start it with --memory-limit 0."
EMPTY_SECONDS = 3600.0
"""How long a cluster may have no worker before the run stops."""
REMINDER_SECONDS = 300.0
MESSAGE_BYTES = 32 * 2**20
_one_fold_at_a_time = threading.Lock()  # Torch's random state belongs to the whole process.


class DaskCluster:
    def __init__(self, address: str, device: str, timeout: float | None = None) -> None:
        """After ``timeout`` seconds it no longer waits for a worker to join."""
        try:
            self._client = distributed.Client(address, timeout=15, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"--cluster {address}: no Dask scheduler answers ({error}). Start it, or correct the address."
            ) from None
        self._device = device
        self._deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        self._last_seen = time.monotonic()
        self._last_reminder = -math.inf
        self._encoders: dict[str, str] = {}
        """The fingerprint of the one that each worker holds."""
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
        call: tuple[Any, Any]
        try:
            if worker not in self._stocked:
                self._require_same_version(worker)
                self._stocked[worker] = set()
            if isinstance(task.job, EncodeJob):
                call = (_encode, self._equipped(worker, task.job))
            else:
                self._stock(worker, task.job)
                call = (_train, task.job)
            future = self._client.submit(*call, self._device, workers=[worker], pure=False)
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

    def _equipped(self, worker: str, job: EncodeJob) -> EncodeJob:
        """The job as it is sent, once the worker has its encoder and can see its files."""
        paths = sorted({str(each.source.path) for each in job.work})
        if unseen := self._client.run(unseen_files, paths, workers=[worker])[worker]:
            raise MachineError(
                f"The Dask worker {worker} does not see {listed(unseen, 3)}. To encode there, mount the cohort at the "
                "same path on every worker."
            )
        if self._encoders.get(worker) != job.fingerprint:
            self._client.run(take_encoder, job.encoder, job.fingerprint, workers=[worker])
            self._encoders[worker] = job.fingerprint
        return replace(job, encoder=None)

    def _stock(self, worker: str, job: FoldJob) -> None:
        held = self._stocked[worker]
        unchecked = [key for key in job.keys if job.cache.path(key) not in held]
        if not unchecked:
            return
        missing = self._client.run(_missing, job.cache, unchecked, workers=[worker])[worker]
        for message in messages(job.cache, missing):
            self._client.run(_receive, job.cache, message, workers=[worker])
        console.say(f"Sent the tokens of {len(missing)} images to the worker {worker}.")
        held.update(map(job.cache.path, unchecked))

    def collect(self) -> list[tuple[Task, Outcome | Lost]]:
        futures = [future for _, future in self._running.values()]
        patience = time.monotonic() + 0.5
        while time.monotonic() < patience and not any(isinstance(each, Lost) or each.done() for each in futures):
            time.sleep(0.02)  # A future knows that by itself, whereas a survey costs the scheduler time.
        try:
            if self._client.status != "running":
                raise ConnectionError(self._client.status)
            self._survey()
        except OSError as error:
            raise MachineError("The connection to the Dask scheduler was lost.") from error
        self._wait_for_workers()
        ended = []
        for worker, (task, future) in list(self._running.items()):
            if (outcome := self._outcome(worker, future)) is not None:
                ended.append((task, outcome))
                del self._running[worker]
                self._failures[worker] = self._failures[worker] + 1 if isinstance(outcome, Lost) else 0
                if isinstance(outcome, Lost):
                    self._stocked.pop(worker, None)  # Its copy of the tokens is checked before its next job.
                    self._encoders.pop(worker, None)
        if self._workers and not (self._running or ended) and all(map(self._given_up, self._workers)):
            raise MachineError(f"Every Dask worker has paused for lack of memory. {_PAUSE_ADVICE}")
        return ended

    def _wait_for_workers(self) -> None:
        now = time.monotonic()
        if self._workers:
            self._last_seen = now
            self._last_reminder = -math.inf
        elif now > min(self._deadline, self._last_seen + EMPTY_SECONDS):
            raise MachineError(
                f"The Dask cluster has had no worker for {console.duration(now - self._last_seen)}. Their jobs may "
                "still be queued, or have reached their wall time. Start workers."
            )
        elif now > self._last_reminder + REMINDER_SECONDS:
            self._last_reminder = now
            console.say("The Dask cluster has no worker. Waiting for one to join.")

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


Slice = tuple[str, int, bytes]
"""An entry's key, where in it these bytes begin, and the bytes."""


def messages(cache: TokenCache, keys: Sequence[str]) -> Iterator[list[Slice]]:
    """The entries, ``MESSAGE_BYTES`` at a time."""
    message: list[Slice] = []
    room = MESSAGE_BYTES
    for key in keys:
        with Path(cache.path(key)).open("rb") as file:
            while content := file.read(room):
                message.append((key, file.tell() - len(content), content))
                room -= len(content)
                if not room:
                    yield message
                    message = []
                    room = MESSAGE_BYTES
    if message:
        yield message


def _receive(cache: TokenCache, message: list[Slice], dask_worker: Any) -> None:
    """An entry that is left unfinished fails its checksum, and is sent again."""
    for key, start, content in message:
        path = Path(_on(dask_worker, cache).path(key))
        make_folder(path.parent)
        with path.open("ab" if start else "wb") as file:
            file.write(content)


def _encode(job: EncodeJob, device: str) -> list[Bag] | Lost:
    with _one_fold_at_a_time:
        return run_encode_job(job, device)


def _train(job: FoldJob, device: str) -> Outcome | Lost:
    with _one_fold_at_a_time:
        return run_job(replace(job, cache=_on(distributed.get_worker(), job.cache)), device, 0)

"""The same fold jobs on a Dask cluster, and encoding too.

For folds, a worker needs no shared disk or database. It is sent each entry of the token cache when
a job first needs it there, and keeps it in its scratch folder. A job is then pinned to one worker.
The driver's cache stays the source, so no worker's loss takes tokens with it.
"""

import math
import pkgutil
import threading
import time
from collections.abc import Callable, Iterator, Sequence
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
_one_job_at_a_time = threading.Lock()  # Torch's random state belongs to the whole process.


class _Worker:
    """What the driver knows of one."""

    def __init__(self, client: distributed.Client, address: str) -> None:
        self._client = client
        self.address = address
        self.paused_since: float | None = None
        self.failures = 0
        self.encoder = ""  # Its fingerprint.
        self.entries: set[str] = set()  # By the driver's paths, since jobs differ in their cache.

    @property
    def given_up(self) -> bool:
        since = self.paused_since
        return since is not None and time.monotonic() - since > PAUSE_SECONDS

    def start(self, job: FoldJob | EncodeJob, device: str) -> distributed.Future:
        if not (self.entries or self.encoder):
            self._require_same_version()
        call = (_encode, self._equip(job)) if isinstance(job, EncodeJob) else (_train, self._stock(job))
        return self._client.submit(*call, device, workers=[self.address], pure=False)

    def _call(self, function: Callable, *arguments: object) -> Any:
        return self._client.run(function, *arguments, workers=[self.address])[self.address]

    def _require_same_version(self) -> None:
        # Asked through the standard library: another release may not have this module.
        found = self._call(pkgutil.resolve_name, "raamil:__version__")
        if found != raamil.__version__:
            cause = f"The Dask worker {self.address} has raamil {found}"
            raise InputError(f"{cause}. Install {raamil.__version__} there.")

    def _equip(self, job: EncodeJob) -> EncodeJob:
        """The job as it is sent, once the worker has its encoder and can see its files."""
        if unseen := self._call(unseen_files, sorted({str(each.source.path) for each in job.work})):
            raise MachineError(
                f"The Dask worker {self.address} does not see {listed(unseen, 3)}. "
                "To encode there, mount the cohort at the same path on every worker."
            )
        if self.encoder != job.fingerprint:
            self._call(take_encoder, job.encoder, job.fingerprint)
            self.encoder = job.fingerprint
        return replace(job, encoder=None)

    def _stock(self, job: FoldJob) -> FoldJob:
        if unchecked := [key for key in job.keys if job.cache.path(key) not in self.entries]:
            missing = self._call(_missing, job.cache, unchecked)
            for message in messages(job.cache, missing):
                self._call(_receive, job.cache, message)
            console.say(f"Sent the tokens of {len(missing)} images to the worker {self.address}.")
            self.entries.update(map(job.cache.path, unchecked))
        return job


class DaskCluster:
    def __init__(self, address: str, device: str, timeout: float | None = None) -> None:
        """After ``timeout`` seconds it no longer waits for a worker to join."""
        try:
            self._client = distributed.Client(address, timeout=15, set_as_default=False)
        except (OSError, ValueError) as error:
            cause = f"--cluster {address}: no Dask scheduler answers ({error})"
            raise InputError(f"{cause}. Start it, or correct the address.") from None
        self._device = device
        self._deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        self._last_seen = time.monotonic()
        self._last_reminder = -math.inf
        self._workers: dict[str, _Worker] = {}
        self._running: dict[_Worker, tuple[Task, distributed.Future | Lost]] = {}

    def _free(self) -> list[_Worker]:
        # A broken node fails fast and is free again at once, so it would use up every attempt.
        awake = [worker for worker in self._workers.values() if worker.paused_since is None]
        healthy = [worker for worker in awake if worker.failures < ATTEMPTS - 1]
        return [worker for worker in healthy or awake if worker not in self._running]

    def has_room(self) -> bool:
        return bool(self._free())

    def submit(self, task: Task) -> None:
        worker = self._free()[0]
        try:
            self._running[worker] = (task, worker.start(task.job, self._device))
        except ModuleNotFoundError as error:
            cause = f"The Dask worker {worker.address} cannot import raamil ({error})"
            raise InputError(f"{cause}. Install it there.") from None
        except (OSError, KeyError) as error:  # It has gone, or its disk is full.
            lost = Lost(f"the worker {worker.address} could not take the tokens ({error}).")
            self._running[worker] = (task, lost)

    def collect(self) -> list[tuple[Task, Outcome | Lost]]:
        for _ in range(25):  # Asking a future is free, whereas a survey costs the scheduler time.
            if any(isinstance(each, Lost) or each.done() for _, each in self._running.values()):
                break
            time.sleep(0.02)
        self._survey()
        self._wait_for_workers()
        ended = []
        for worker, (task, future) in list(self._running.items()):
            outcome = future if isinstance(future, Lost) else self._outcome(worker, future)
            if outcome is not None:
                ended.append((task, outcome))
                del self._running[worker]
                worker.failures = worker.failures + 1 if isinstance(outcome, Lost) else 0
                if worker.failures:  # What it holds is checked before its next job.
                    worker.entries.clear()
                    worker.encoder = ""
        stuck = [worker.given_up for worker in self._workers.values()]
        if stuck and all(stuck) and not (self._running or ended):
            raise MachineError(f"Every Dask worker has paused for lack of memory. {_PAUSE_ADVICE}")
        return ended

    def _wait_for_workers(self) -> None:
        now = time.monotonic()
        if self._workers:
            self._last_seen = now
            self._last_reminder = -math.inf
        elif now > min(self._deadline, self._last_seen + EMPTY_SECONDS):
            raise MachineError(
                f"The Dask cluster has had no worker for {console.duration(now - self._last_seen)}. "
                "Their jobs may still be queued, or have reached their wall time. Start workers."
            )
        elif now > self._last_reminder + REMINDER_SECONDS:
            self._last_reminder = now
            console.say("The Dask cluster has no worker. Waiting for one to join.")

    def _survey(self) -> None:
        """Near its memory limit a worker pauses: it finishes its job, and begins no other."""
        try:
            if self._client.status != "running":
                raise ConnectionError(self._client.status)
            facts = self._client.scheduler_info(n_workers=-1)["workers"]
        except OSError as error:
            raise MachineError("The connection to the Dask scheduler was lost.") from error
        known = self._workers
        self._workers = {key: known.get(key) or _Worker(self._client, key) for key in sorted(facts)}
        for address, worker in self._workers.items():
            if facts[address]["status"] != "paused":
                worker.paused_since = None
            elif worker.paused_since is None:
                worker.paused_since = time.monotonic()
                console.warn(f"The Dask worker {address} has paused for lack of memory. {_PAUSE_ADVICE}")

    def _outcome(self, worker: _Worker, future: distributed.Future) -> Outcome | Lost | None:
        if future.done():
            try:
                return future.result(timeout=60)
            except Exception as error:  # The worker died before it could hand the result over.
                what = f"failed ({type(error).__name__}: {error})"
        elif worker not in self._workers.values():
            what = "left the cluster"
        elif worker.given_up and not self._client.call_stack([future]):
            what = "stayed paused"
        else:
            return None
        future.cancel()
        return Lost(f"the worker {worker.address} {what}.")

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


def _encode(job: EncodeJob, device: str) -> list[list[Bag]] | Lost:
    with _one_job_at_a_time:
        return run_encode_job(job, device)


def _train(job: FoldJob, device: str) -> Outcome | Lost:
    with _one_job_at_a_time:
        return run_job(replace(job, cache=_on(distributed.get_worker(), job.cache)), device, 0)

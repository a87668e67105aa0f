"""Locks that die with their process."""

import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from raamil.errors import InputError, MachineError
from raamil.files import PRIVATE_FILE, cache_root, derived_seed, fingerprint, make_folder
from search import stopping
from search.stores.locations import Location

LOCK_CHECK_SECONDS = 2.0


def file_lock(folder: Path, name: str) -> FileLock:
    make_folder(folder / ".raamil")
    _require_locks(folder / ".raamil")
    return FileLock(folder / ".raamil" / f"{name}.lock", mode=PRIVATE_FILE)


def _require_locks(folder: Path) -> None:
    """Clusters' disks can be mounted with none, and SQLite then says only "disk I/O error"."""
    with suppress(ImportError), tempfile.TemporaryFile(dir=folder) as probe:
        import fcntl  # Windows has no such module, and no such disks.

        try:
            fcntl.lockf(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            raise MachineError(
                f"the file system of {folder.parent} has no locks ({error.strerror}), as some network disks have not, "
                "and a study's databases need them. Run raamil in a folder on a local disk. The cohort can stay where "
                "it is."
            ) from None


def _busy(study: str) -> InputError:
    return InputError(
        f'Another command is already running on the study "{study}". Wait for it to end, or use another --study.'
    )


@contextmanager
def study_lock(location: Location, study: str) -> Iterator[None]:
    """One writer for a study, among all who share the store's folder, or for a server, the cache."""
    database = location.database
    if database is None:
        lock = file_lock(cache_root(), fingerprint([location.tracking_uri.rpartition("@")[2].rstrip("/"), study]))
    else:
        lock = file_lock(database.parent, fingerprint([database.name, study]))
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        raise _busy(study) from None
    with held, database_lock(location.server, study, owner="tracking"):
        yield


@contextmanager
def database_lock(url: str | None, study: str | None = None, *, owner: str = "raamil") -> Iterator[None]:
    """The same across machines, if the URL is PostgreSQL's. With no study, it waits its turn.

    ``owner`` keeps a command that names one database for both stores from locking itself out.
    """
    if url is None or not url.startswith("postgres"):
        yield
        return
    from sqlalchemy import NullPool, create_engine, text

    with create_engine(url, poolclass=NullPool, isolation_level="AUTOCOMMIT").connect() as connection:
        function = "pg_advisory_lock" if study is None else "pg_try_advisory_lock"
        if connection.scalar(text(f"SELECT {function}(:key)"), {"key": derived_seed(owner, study)}) is False:
            raise _busy(str(study))
        with _watched(lambda: connection.scalar(text("SELECT 1"))):
            yield


@contextmanager
def _watched(ask: Callable[[], object]) -> Iterator[None]:
    """PostgreSQL drops a lock with its connection, in silence. Asking also keeps that from being closed as idle."""
    ended = threading.Event()
    lost = MachineError(
        "The connection to PostgreSQL that held this study's lock was lost, so another machine could now run the study "
        "too. Check the database server."
    )

    def watch() -> None:
        try:
            while not ended.wait(LOCK_CHECK_SECONDS):
                ask()
        except Exception:
            stopping.faults.append(lost)

    (thread := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
        with suppress(ValueError):
            stopping.faults.remove(lost)

"""The few things that raamil asks of MLflow."""

import getpass
import hashlib
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar
from urllib.parse import urlparse
from urllib.request import url2pathname

from mlflow import MlflowClient
from mlflow.artifacts import download_artifacts
from mlflow.entities import Experiment, Metric, Param, Run, RunTag, ViewType
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.artifact.utils.models import get_model_name_and_version
from mlflow.store.entities import PagedList

from raamil.errors import MachineError
from raamil.files import close_to_others, make_folder
from search import stopping
from search.stores.locations import Location
from search.stores.locks import database_lock
from search.stores.sqlite_stores import OWN_EXPERIMENT, create_mlflow_store, follow_move, require_installed_schema

PARENT = "mlflow.parentRunId"
DESCRIPTION = "mlflow.note.content"
_SHARE_THE_FOLDER = (
    "With a database as MLFLOW_TRACKING_URI, files stay in the working folder that began them. "
    "Mount that folder here under the same path, or restore it from a backup."
)
_Found = TypeVar("_Found")


class DamagedArtifact(MachineError):
    """A run's file is missing, or is not what was stored."""


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def every_page(search: Callable[..., PagedList[_Found]], *arguments: Any) -> list[_Found]:
    """All that one of the client's searches finds. A single call gives only the first page."""
    page = search(*arguments)
    found = list(page)
    while page.token:
        page = search(*arguments, page_token=page.token)
        found += page
    return found


def local_folder(run: Run) -> Path | None:
    """Where a run's files are, unless a server keeps them."""
    address = urlparse(run.info.artifact_uri)
    return Path(url2pathname(address.path)) if address.scheme in ("", "file") else None


class Tracker:
    """The tracking store, which is created if it is an embedded one that does not exist yet.

    Every call names the store. MLflow's process-wide tracking URI is the user's, and is neither read nor set.
    """

    def __init__(self, location: Location) -> None:
        self.location = location
        self.uri = location.tracking_uri
        if location.database is not None:
            create_mlflow_store(location.database)
        registry = location.registry_uri or self.uri
        with database_lock(location.server):  # Two first users would both create the tables.
            for uri in dict.fromkeys([self.uri, registry]):
                require_installed_schema(uri)
            self._client = MlflowClient(self.uri, registry)
        if location.database is not None:
            follow_move(location.database)

    @property
    def client(self) -> MlflowClient:
        """Every store call starts here, so this is where a request to stop is honoured."""
        stopping.check()
        return self._client

    def create_experiment(self, name: str) -> Experiment:
        """Create the experiment, or take the one that another process has just created."""
        key = uuid.uuid4().hex
        location = None
        if not self.location.is_served:
            make_folder(folder := self.location.home / "mlruns" / key[:12])
            location = folder.as_uri()
        tags = {OWN_EXPERIMENT: key, "mlflow.experimentKind": "custom_model_development"}
        try:
            return self.client.get_experiment(self.client.create_experiment(name, location, tags))
        except MlflowException:
            if experiment := self.client.get_experiment_by_name(name):
                return experiment
            raise

    def runs(self, experiment: str, level: str, **tags: str) -> list[Run]:
        """The runs of one level, oldest first. Deleting a run hides it in the UI, and undoes nothing."""
        where = " and ".join(f"tags.`{name}` = '{value}'" for name, value in {"level": level, **tags}.items())
        found = every_page(self.client.search_runs, [experiment], where, ViewType.ALL)
        return sorted(found, key=lambda run: (run.info.start_time, run.info.run_id))

    def start(
        self, experiment: str, level: str, name: str, tags: Mapping[str, object], started: float | None = None
    ) -> Run:
        given = {"level": level, "mlflow.source.name": "raamil", **tags}
        with suppress(KeyError, OSError):  # A container's user may have no name.
            given["mlflow.user"] = getpass.getuser()
        texts = {key: str(value) for key, value in given.items()}
        return self.client.create_run(experiment, _milliseconds(started), texts, name)

    def reopen(self, run: Run) -> None:
        self.undelete(run)
        self.client.update_run(run.info.run_id, status="RUNNING")

    def undelete(self, run: Run) -> None:
        """MLflow refuses writes to a deleted run."""
        if run.info.lifecycle_stage == "deleted":
            self.client.restore_run(run.info.run_id)

    def finish(self, run: Run, status: str = "FINISHED", finished: float | None = None) -> None:
        self.client.set_terminated(run.info.run_id, status, _milliseconds(finished))

    def discard(self, run: Run) -> None:
        """Put away a run that was cut short while it was being written."""
        if run.info.lifecycle_stage == "active":
            self.finish(run, "KILLED")
            self.client.delete_run(run.info.run_id)

    def stop_running(self, experiment: str) -> None:
        """Mark as KILLED whatever is RUNNING. The caller holds the study's lock, so none of it is."""
        for run in every_page(self.client.search_runs, [experiment], "attributes.status = 'RUNNING'", ViewType.ALL):
            if run.data.tags.get("mlflow.source.name") == "raamil":
                self.undelete(run)
                self.finish(run, "KILLED")

    def log(
        self,
        run: Run,
        *,
        params: Mapping[str, object] | None = None,
        tags: Mapping[str, object] | None = None,
        metrics: Mapping[str, float] | None = None,
        history: Iterable[Mapping[str, float]] = (),
    ) -> None:
        """One batch. ``history`` has the metrics of each step."""
        steps = [*enumerate(history), (0, metrics or {})]
        now = _milliseconds(None)
        self.client.log_batch(
            run.info.run_id,
            [Metric(name, float(value), now, step) for step, values in steps for name, value in values.items()],
            [Param(name, str(value)) for name, value in (params or {}).items()],
            [RunTag(name, str(value)) for name, value in (tags or {}).items()],
            synchronous=True,  # Whatever MLFLOW_ENABLE_ASYNC_LOGGING says: a resume relies on the order of writes.
        )

    def put(self, run: Run, files: Mapping[str, bytes]) -> None:
        with TemporaryDirectory(prefix="raamil-") as folder:
            for name, content in files.items():
                (Path(folder) / name).parent.mkdir(parents=True, exist_ok=True)
                (Path(folder) / name).write_bytes(content)
            self.put_folder(run, Path(folder))

    def put_folder(self, run: Run, folder: Path, under: str | None = None) -> None:
        get_artifact_repository(run.info.artifact_uri, self.uri).log_artifacts(str(folder), under)
        if stored := local_folder(run):
            for path in (stored.parent, stored, *stored.rglob("*")):
                close_to_others(path)

    def get(self, run: Run, name: str, expected: str | None = None) -> bytes:
        """An artifact's content, held to the ``expected`` checksum if there is one."""
        if stored := local_folder(run):
            content = (stored / name).read_bytes() if (stored / name).is_file() else None
        else:
            content = self._download(run, name)
        if content is None or expected not in (None, checksum(content)):
            bare_database = self.location.database is None and not self.location.is_served
            advice = _SHARE_THE_FOLDER if bare_database else "Restore it from a backup."
            raise DamagedArtifact(f"{run.info.artifact_uri}/{name} is missing or damaged. {advice}")
        return content

    def _download(self, run: Run, name: str) -> bytes | None:
        repository = get_artifact_repository(run.info.artifact_uri, self.uri)
        with TemporaryDirectory(prefix="raamil-") as folder:
            try:
                return Path(repository.download_artifacts(name, folder)).read_bytes()
            except (MlflowException, OSError):
                # Listing tells a missing file from a server that is down, which fails again here.
                if name in {file.path for file in repository.list_artifacts(name.rpartition("/")[0] or None)}:
                    raise
                return None

    @contextmanager
    def downloaded(self, uri: str) -> Iterator[Path]:
        """A model's folder, for as long as the block lasts."""
        if uri.startswith("models:"):  # MLflow would look the name up in the process-wide registry.
            name, *version = get_model_name_and_version(self.client, uri)
            if not version:
                raise MlflowException.invalid_parameter_value("it names no version or alias")
            uri = self.client.get_model_version_download_uri(name, *version)
        with TemporaryDirectory(prefix="raamil-") as folder:
            yield Path(download_artifacts(uri, dst_path=folder, tracking_uri=self.uri))


def _milliseconds(seconds: float | None) -> int:
    return int(1000 * (time.time() if seconds is None else seconds))

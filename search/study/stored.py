"""A study in the tracking store: its experiment, its run, and the little about it that may change."""

import json
import os
import platform
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path

from mlflow.entities import Experiment, Run

import raamil
from raamil.cohort.patients import Source
from raamil.errors import InputError, listed
from search.stores.locations import RECORD_EXPERIMENT, home, local_database, store_exists
from search.stores.sqlite_stores import OWN_EXPERIMENT
from search.stores.tracking import PARENT, Tracker, checksum
from search.study.plan import Plan
from search.study.space import describe

PACKAGES = ("torch", "timm", "numba", "numpy", "pillow", "scikit-learn", "optuna", "mlflow")
DEFAULT_TRIALS = 50
TRIALS_STARTED, PROMOTED_AT = "raamil.trials_started", "raamil.promoted_at_trials"
_PLAN, _REQUEST = "raamil.plan_sha256", "raamil.request"


@dataclass(frozen=True)
class Request:
    """What the latest ``search.run`` asked of the study. A later command takes from here what it leaves out."""

    trials: int
    no_holdout: bool
    source: Source | None
    """``None`` for the demo cohort."""
    encoder: str
    weights: Path | None

    def to_json(self) -> str:
        return json.dumps(asdict(self), default=_portable)

    @classmethod
    def from_json(cls, text: str) -> "Request":
        stored = json.loads(text)
        source = stored["source"]
        if source is not None:
            source = Source(**source | {"data": _found(source["data"]), "labels": _found(source["labels"])})
        return cls(**stored | {"source": source, "weights": _found(stored["weights"])})


def _portable(path: Path) -> list[str]:
    """A path as typed from the working folder, and in full. One of them outlives a move of that folder."""
    full = Path(os.path.normpath(path.absolute()))
    return [os.path.relpath(full, home()) if full.anchor == home().anchor else str(full), str(full)]


def _found(stored: list[str] | None) -> Path | None:
    if stored is None:
        return None
    nearby = Path(os.path.normpath(home() / stored[0]))
    moved_along = nearby.exists() and not (stored[0].startswith("..") and Path(stored[1]).exists())
    return nearby if moved_along else Path(stored[1])


class Study:
    def __init__(self, tracker: Tracker, run: Run) -> None:
        self.tracker, self.run, self.experiment = tracker, run, run.info.experiment_id
        self.plan = Plan.from_json(tracker.get(run, "study.json", run.data.tags[_PLAN]))
        self.request = Request.from_json(run.data.tags[_REQUEST])

    def runs(self, level: str) -> list[Run]:
        return self.tracker.runs(self.experiment, level)

    def start(self, level: str, name: str, tags: Mapping[str, object], started: float | None = None) -> Run:
        """Start a run below the study's, unless ``tags`` name another parent."""
        common = {PARENT: self.run.info.run_id} | ({"data": "synthetic"} if self.plan.synthetic else {})
        return self.tracker.start(self.experiment, level, name, {**common, **tags}, started)

    def tag(self, name: str) -> str | None:
        return self.run.data.tags.get(name)

    @property
    def trials_started(self) -> int:
        return int(self.tag(TRIALS_STARTED) or 0)

    @property
    def trials_judged(self) -> int:
        """How many trials the champion was chosen from."""
        return int(self.tag(PROMOTED_AT) or 0)

    def set_tags(self, tags: Mapping[str, object]) -> None:
        self.tracker.undelete(self.run)
        self.tracker.log(self.run, tags=tags)
        self.run = self.tracker.client.get_run(self.run.info.run_id)

    def remember(self, request: Request) -> None:
        if request.to_json() != self.tag(_REQUEST):
            self.set_tags({_REQUEST: request.to_json(), "trials": request.trials})
        self.request = request

    @contextmanager
    def at_work(self) -> Iterator[None]:
        """Show the study as RUNNING, and leave nothing RUNNING afterwards. The caller holds its lock."""
        try:
            self.tracker.stop_running(self.experiment)
            self.tracker.reopen(self.run)
            yield
            self.tracker.finish(self.run)
        except BaseException as error:
            with suppress(Exception):  # The store itself may be what failed; the next start tidies up.
                self.tracker.finish(self.run, "FAILED" if isinstance(error, Exception) else "KILLED")
                self.tracker.stop_running(self.experiment)
            raise
        self.run = self.tracker.client.get_run(self.run.info.run_id)


def find_experiment(tracker: Tracker, name: str) -> Experiment | None:
    experiment = tracker.client.get_experiment_by_name(name)
    if experiment is not None and experiment.lifecycle_stage == "deleted":
        raise InputError(
            f'The MLflow experiment "{name}" was deleted, and still holds its name. Use another --study, or '
            f"bring it back with: mlflow experiments restore -x {experiment.experiment_id}"
        )
    if experiment is not None and OWN_EXPERIMENT not in experiment.tags:
        raise InputError(f'The MLflow experiment "{name}" was not made by raamil. Use another --study.')
    return experiment


def find_study(tracker: Tracker, name: str) -> Study | None:
    experiment = find_experiment(tracker, name)
    runs = [] if experiment is None else tracker.runs(experiment.experiment_id, "study")
    return next((Study(tracker, run) for run in runs if _PLAN in run.data.tags), None)


def open_study(name: str) -> Study:
    """A study that must exist. No store is created in the looking."""
    if not store_exists():
        raise InputError(
            f"There is no {local_database()}. Run this in the folder where the study was made, "
            "or set MLFLOW_TRACKING_URI."
        )
    tracker = Tracker()
    if study := find_study(tracker, name):
        return study
    experiments = tracker.client.search_experiments()
    names = [e.name for e in experiments if OWN_EXPERIMENT in e.tags and e.name != RECORD_EXPERIMENT]
    raise InputError(f'There is no study "{name}". Give --study one of: {listed(names) or "(none yet)"}.')


def create_study(tracker: Tracker, experiment: Experiment, plan: Plan, request: Request, command: str) -> Study:
    for unfinished in tracker.runs(experiment.experiment_id, "study"):
        tracker.discard(unfinished)
    run = tracker.start(experiment.experiment_id, "study", plan.name + " (synthetic)" * plan.synthetic, {})
    if plan.synthetic:
        note = "Synthetic data: drawn cells. These figures say nothing about real smears."
        tracker.client.set_experiment_tag(experiment.experiment_id, "mlflow.note.content", note)
    content = plan.to_json()
    tracker.put(run, {"study.json": content, "splits.csv": plan.splits_csv()})
    settings = {name: describe(entry) for name, entry in plan.space.items()}
    chosen = {"encoder": plan.encoder, "seed": plan.seed, "split_seed": plan.split_seed, "prune": plan.prune}
    versions = {"python": platform.python_version(), "raamil": raamil.__version__}
    versions |= {package: version(package) for package in PACKAGES}
    tracker.log(
        run,
        params=settings | chosen | plan.hashes,
        tags={
            **{f"version.{package}": number for package, number in versions.items()},
            **({"data": "synthetic"} if plan.synthetic else {}),
            "command": command,
            "trials": request.trials,
            _REQUEST: request.to_json(),
        },
    )
    tracker.log(run, tags={_PLAN: checksum(content)})  # Last: the study exists from here on.
    return Study(tracker, tracker.client.get_run(run.info.run_id))

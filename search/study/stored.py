"""A study in the tracking store: its experiment, its run, and the little about it that may change."""

import os
import platform
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from mlflow.entities import Experiment, Run
from pydantic import TypeAdapter

import raamil
from raamil import formats
from raamil.cohort.patients import Reading
from raamil.errors import InputError, listed
from search.command_text import is_set
from search.stores.locations import RECORD_EXPERIMENT, Location
from search.stores.sqlite_stores import OWN_EXPERIMENT
from search.stores.tracking import DESCRIPTION, PARENT, Tracker, checksum, every_page, local_folder
from search.study.plan import Plan
from search.study.space import describe

PACKAGES = ("torch", "timm", "numba", "numpy", "pillow", "scikit-learn", "optuna", "mlflow")
SMOKE_TEST_TRIALS = 10
CROSS_VALIDATION = "crossval"
"""The level of a cross-validation's top run, and of its look."""
OUTER_FOLD = "outer_fold"
"""The tag by which the studies of one cross-validation tell their runs apart."""
SYNTHETIC = "Synthetic data: drawn cells. These figures say nothing about real smears."
TRIALS_STARTED = "raamil.trials_started"
PROMOTED_AT = "raamil.promoted_at_trials"
_PLAN = "raamil.plan_sha256"
_REQUEST = "raamil.request"
_DEPARTURES = "raamil.departures"


@dataclass(frozen=True)
class LatestRequest:
    """What the latest ``run`` asked of the study. A later command takes from here what it leaves out."""

    trials: int
    no_holdout: bool
    reading: Reading | None
    """``None`` for the demo cohort."""
    encoder: str | dict[str, Any]
    """A name, or the ``[encoder]`` table."""
    weights: Path | None
    from_smoke_test: bool = False
    """Whether the study's settings were typed for a smoke test, and for no full study since."""
    storage: str | None = None
    """Without its password. It is only ever shown, in the command that is offered for a new study."""
    until_no_gain: bool = False
    """Whether ``trials`` is only what the stopping rule has asked for so far."""

    @property
    def is_smoke_test(self) -> bool:
        return self.trials < SMOKE_TEST_TRIALS and not self.until_no_gain

    @property
    def habits(self) -> dict[str, Any]:
        """How the study's later cohorts are read, unless a command says otherwise."""
        return self.reading.habits if self.reading else {}


def _request_tag(request: LatestRequest, home: Path) -> str:
    return formats.dump("request", request, default=partial(_portable, home))


def _read_request(tag: str, home: Path) -> LatestRequest:
    stored = formats.loads("request", tag, "The study")
    stored["weights"] = stored["weights"] and _found(home, stored["weights"])
    if reading := stored["reading"]:
        reading |= {name: _found(home, reading[name]) for name in ("data", "labels", "manifest") if reading[name]}
        reading["further_folders"] = [_found(home, folder) for folder in reading["further_folders"]]
    return TypeAdapter(LatestRequest).validate_python(stored)


def _portable(home: Path, path: Path) -> list[str]:
    """A path as seen from the working folder, and in full. One of them outlives a move of that folder."""
    full = Path(os.path.normpath(path.absolute()))
    return [os.path.relpath(full, home) if full.anchor == home.anchor else str(full), str(full)]


def _found(home: Path, stored: list[str]) -> Path:
    relative, full = stored
    nearby = Path(os.path.normpath(home / relative))
    moved_along = nearby.exists() and not (relative.startswith("..") and Path(full).exists())
    return nearby if moved_along else Path(full)


class StoredStudy:
    def __init__(self, tracker: Tracker, run: Run) -> None:
        self.tracker = tracker
        self.run = run
        self.experiment = run.info.experiment_id
        self.plan = formats.load("study", Plan, tracker.get(run, "study.json", run.data.tags[_PLAN]), "The study")
        self.request = _read_request(run.data.tags[_REQUEST], tracker.location.home)
        self._place = {OUTER_FOLD: run.data.tags[OUTER_FOLD]} if OUTER_FOLD in run.data.tags else {}

    def runs(self, level: str, parent: Run | None = None) -> list[Run]:
        place = {PARENT: parent.info.run_id} if parent else self._place
        return self.tracker.runs(self.experiment, level, **place)

    def start(self, level: str, name: str, tags: Mapping[str, object], started: float | None = None) -> Run:
        """Start a run below the study's, unless ``tags`` name another parent."""
        common = {PARENT: self.run.info.run_id} | ({"data": "synthetic"} if self.plan.synthetic else {})
        return self.tracker.start(self.experiment, level, name, {**common, **self._place, **tags}, started)

    def tag(self, name: str) -> str | None:
        return self.run.data.tags.get(name)

    @property
    def trials_started(self) -> int:
        return int(self.tag(TRIALS_STARTED) or 0)

    @property
    def report_file(self) -> Path | None:
        """The stored report, if it is a file on this machine. Inside the working folder, its path starts there."""
        artifacts = local_folder(self.run)
        folder = self.tracker.location.folder
        if artifacts is None or not (path := artifacts / "report.html").is_file():
            return None
        return path.relative_to(folder) if path.is_relative_to(folder) else path

    @property
    def trials_judged(self) -> int:
        """How many trials the champion was chosen from."""
        return int(self.tag(PROMOTED_AT) or 0)

    @property
    def departures(self) -> list[str]:
        """Notes that raamil 0.3 stored on an older study, where it would have read the cohort differently."""
        name = self.tag(_DEPARTURES)
        return formats.loads("departures", self.tracker.get(self.run, name), "The study")["notes"] if name else []

    def set_tags(self, tags: Mapping[str, object]) -> None:
        self.tracker.undelete(self.run)
        self.tracker.log(self.run, tags=tags)
        self.run = self.tracker.client.get_run(self.run.info.run_id)

    def mark_unfinished(self) -> None:
        self.tracker.reopen(self.run)
        self.run = self.tracker.client.get_run(self.run.info.run_id)

    def remember(self, request: LatestRequest) -> None:
        text = _request_tag(request, self.tracker.location.home)
        if text != self.tag(_REQUEST):
            self.set_tags({_REQUEST: text, "trials": request.trials})
        self.request = request

    @contextmanager
    def at_work(self) -> Iterator[None]:
        with at_work(self.tracker, self.run):
            yield
        self.run = self.tracker.client.get_run(self.run.info.run_id)


@contextmanager
def at_work(tracker: Tracker, run: Run) -> Iterator[None]:
    """Show the run as RUNNING, and leave nothing RUNNING afterwards. The caller holds its lock."""
    try:
        tracker.stop_running(run.info.experiment_id)
        tracker.reopen(run)
        yield
        tracker.finish(run)
    except BaseException as error:
        with suppress(Exception):  # The store itself may be what failed; the next start tidies up.
            tracker.finish(run, "FAILED" if isinstance(error, Exception) else "KILLED")
            tracker.stop_running(run.info.experiment_id)
        raise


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


def own_experiment(tracker: Tracker, name: str, level: str) -> Experiment:
    """A new or stored one, for a top run of this level: ``study`` or ``crossval``."""
    experiment = find_experiment(tracker, name) or tracker.create_experiment(name)
    if tracker.runs(experiment.experiment_id, "study" if level == CROSS_VALIDATION else CROSS_VALIDATION):
        raise InputError(f'A study and a cross-validation cannot share the name "{name}". Use another --study.')
    return experiment


def outer_studies(tracker: Tracker, experiment: Experiment) -> list[StoredStudy]:
    """A cross-validation's, in order."""
    runs = [run for run in tracker.runs(experiment.experiment_id, "outer") if _PLAN in run.data.tags]
    return [StoredStudy(tracker, run) for run in sorted(runs, key=lambda run: int(run.data.tags[OUTER_FOLD]))]


def all_studies(tracker: Tracker) -> list[StoredStudy]:
    experiments = every_page(tracker.client.search_experiments)
    names = sorted(each.name for each in experiments if OWN_EXPERIMENT in each.tags and each.name != RECORD_EXPERIMENT)
    return [study for name in names if (study := find_study(tracker, name))]


def find_study(tracker: Tracker, name: str) -> StoredStudy | None:
    experiment = find_experiment(tracker, name)
    runs = [] if experiment is None else tracker.runs(experiment.experiment_id, "study")
    return next((StoredStudy(tracker, run) for run in runs if _PLAN in run.data.tags), None)


def study_with_id(tracker: Tracker, study_id: str) -> StoredStudy | None:
    for experiment in every_page(tracker.client.search_experiments):
        if experiment.tags.get(OWN_EXPERIMENT) == study_id:
            return find_study(tracker, experiment.name)
    return None


def open_study(location: Location, name: str) -> StoredStudy:
    """A study that must exist. No store is created in the looking."""
    if not location.has_store:
        raise InputError(
            f"There is no {location.database}. Run this in the folder where the study was made, "
            "or set MLFLOW_TRACKING_URI."
        )
    tracker = Tracker(location)
    if study := find_study(tracker, name):
        return study
    names = listed(study.plan.name for study in all_studies(tracker)) or "(none yet)"
    raise InputError(f'There is no study "{name}". Give --study one of: {names}.')


def create_study(
    tracker: Tracker,
    experiment: Experiment,
    plan: Plan,
    request: LatestRequest,
    command: str,
    files: Mapping[str, bytes] | None = None,
    place: Mapping[str, str] | None = None,
) -> StoredStudy:
    """``place`` has the tags of an outer fold of a cross-validation."""
    level = "outer" if place else "study"
    for run in tracker.runs(experiment.experiment_id, level):
        if _PLAN not in run.data.tags:
            tracker.discard(run)
    title = f"{plan.name} (synthetic)" if plan.synthetic else plan.name
    run = tracker.start(experiment.experiment_id, level, title, place or {})
    if plan.synthetic:
        tracker.client.set_experiment_tag(experiment.experiment_id, DESCRIPTION, SYNTHETIC)
    content = formats.dump("study", plan).encode()
    tracker.put(run, {"study.json": content, "splits.csv": plan.splits_csv(), **(files or {})})
    settings = {name: describe(entry) for name, entry in plan.space.items()}
    options = {name: describe(value) for name, value in plan.compared_options.items() if is_set(value)}
    options.pop("no_prune", None)
    options["objective"] = plan.maximises.flag
    versions = {"python": platform.python_version(), "raamil": raamil.__version__}
    versions |= {package: version(package) for package in PACKAGES}
    tracker.log(
        run,
        params=settings | options | {"encoder": plan.encoder, "prune": not plan.options.no_prune} | plan.checksums,
        tags={
            **{f"version.{package}": number for package, number in versions.items()},
            **({"data": "synthetic"} if plan.synthetic else {}),
            "command": command,
            "trials": request.trials,
            _REQUEST: _request_tag(request, tracker.location.home),
        },
    )
    tracker.log(run, tags={_PLAN: checksum(content)})  # Last: the study exists from here on.
    return StoredStudy(tracker, tracker.client.get_run(run.info.run_id))

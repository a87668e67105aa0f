"""An append-only list in the tracking store, safe for writers on several machines.

Each entry is an artifact of one run, and counts from the moment that the param ``entry.N`` names it.
MLflow never lets a param change, so of two writers only one can add entry N.

Two first writers may each create a run. So before the first entry is added to one, each other run that the writer
sees is made void, by taking its ``entry.0``. Of two runs, the writer of the later one sees both.
"""

from collections.abc import Callable
from typing import Any

from mlflow.entities import Run
from mlflow.exceptions import MlflowException

from raamil import formats
from search.stores.locations import RECORD_EXPERIMENT
from search.stores.locks import file_lock
from search.stores.tracking import DESCRIPTION, Tracker, checksum

_NOTE = (
    "Bookkeeping, with no results: raamil's record of which patients were held out and scored. Do not delete it. "
    "For a study's results, open the experiment that has the study's name."
)
_FIRST = "entry.0"
_VOID = "void"

Entry = dict[str, Any]


def read_entries(tracker: Tracker) -> list[Entry]:
    experiment = tracker.client.get_experiment_by_name(RECORD_EXPERIMENT)
    runs = [] if experiment is None else _candidates(tracker, experiment.experiment_id)
    return _entries(tracker, runs[0]) if runs else []


def append_entry(tracker: Tracker, decide: Callable[[list[Entry]], Entry]) -> Entry:
    """Add what ``decide`` makes of the entries so far, asking again if another writer is first."""
    with file_lock(tracker.location.home, "record"):
        while True:
            run = _writable_run(tracker)
            entries = _entries(tracker, run)
            entry = decide(entries)
            content = formats.dumps("record entry", entry).encode()
            name = checksum(content)
            if name not in run.data.params.values():  # A file that the record names is never written again.
                tracker.put(run, {f"{name}.json": content})
            if _claim(tracker, run, f"entry.{len(entries)}", name):
                return entry


def _claim(tracker: Tracker, run: Run, key: str, value: str) -> bool:
    """Write the param. False if another writer has given it another value."""
    try:
        tracker.client.log_param(run.info.run_id, key, value, synchronous=True)
    except MlflowException:
        stored = tracker.client.get_run(run.info.run_id).data.params.get(key)
        if stored is None:
            raise
        return bool(stored == value)  # The write may have gone through, and only its answer been lost.
    return True


def _candidates(tracker: Tracker, experiment: str) -> list[Run]:
    """The runs that are not void: first the one that has entries, and then the oldest."""
    runs = [run for run in tracker.runs(experiment, "record") if run.data.params.get(_FIRST) != _VOID]
    return sorted(runs, key=lambda run: _FIRST not in run.data.params)


def _entries(tracker: Tracker, run: Run) -> list[Entry]:
    entries: list[Entry] = []
    while name := run.data.params.get(f"entry.{len(entries)}"):
        entries.append(formats.loads("record entry", tracker.get(run, f"{name}.json", name), "The hold-out record"))
    return entries


def _writable_run(tracker: Tracker) -> Run:
    found = tracker.client.get_experiment_by_name(RECORD_EXPERIMENT)
    experiment = found or tracker.create_experiment(RECORD_EXPERIMENT)
    if experiment.lifecycle_stage == "deleted":
        tracker.client.restore_experiment(experiment.experiment_id)
    if DESCRIPTION not in experiment.tags:
        tracker.client.set_experiment_tag(experiment.experiment_id, DESCRIPTION, _NOTE)
    if not tracker.runs(experiment.experiment_id, "record"):
        tracker.finish(tracker.start(experiment.experiment_id, "record", "record", {DESCRIPTION: _NOTE}))
    while True:
        run, *others = _candidates(tracker, experiment.experiment_id)
        for each in (run, *others):
            tracker.undelete(each)
        if _FIRST in run.data.params or all(_claim(tracker, other, _FIRST, _VOID) for other in others):
            break
    if run.info.status != "FINISHED":
        tracker.finish(run)
    return run

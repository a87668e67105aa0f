"""An append-only list in the tracking store, safe for writers on several machines.

Each entry is an artifact of one run, and counts from the moment that the param ``entry.N`` names it.
MLflow never lets a param change, so of two writers only one can add entry N.
"""

import json
from collections.abc import Callable
from typing import Any

from mlflow.entities import Run
from mlflow.exceptions import MlflowException

from raamil.errors import check_format
from search.stores.locations import RECORD_EXPERIMENT
from search.stores.locks import file_lock
from search.stores.tracking import DESCRIPTION, Tracker, checksum

FORMAT = 2
"""A release that reads only format 1 hashes some TIFFs otherwise, and would take their patients for unseen."""
_NOTE = (
    "Bookkeeping, with no results: raamil's record of which patients were held out and scored. Do not delete it. "
    "For a study's results, open the experiment that has the study's name."
)

Entry = dict[str, Any]


def read_entries(tracker: Tracker) -> list[Entry]:
    experiment = tracker.client.get_experiment_by_name(RECORD_EXPERIMENT)
    runs = [] if experiment is None else tracker.runs(experiment.experiment_id, "record")
    return _entries(tracker, runs[0]) if runs else []


def append_entry(tracker: Tracker, decide: Callable[[list[Entry]], Entry]) -> None:
    """Add what ``decide`` makes of the entries so far. It is asked again if another writer gets in first."""
    with file_lock(tracker.location.home, "record"):
        while True:
            run = _writable_run(tracker)
            entries = _entries(tracker, run)
            content = json.dumps({"format": FORMAT, **decide(entries)}).encode()
            key, name = f"entry.{len(entries)}", checksum(content)
            if name not in run.data.params.values():  # A file that the record names is never written again.
                tracker.put(run, {f"{name}.json": content})
            try:
                tracker.client.log_param(run.info.run_id, key, name, synchronous=True)
                return
            except MlflowException:
                winner = tracker.client.get_run(run.info.run_id).data.params.get(key)
                if winner is None:
                    raise
                if winner == name:  # The write went through, and only its answer was lost.
                    return


def _entries(tracker: Tracker, run: Run) -> list[Entry]:
    entries: list[Entry] = []
    while name := run.data.params.get(f"entry.{len(entries)}"):
        entries.append(json.loads(tracker.get(run, f"{name}.json", name)))
        check_format(entries[-1]["format"], FORMAT, "The hold-out record")
    return entries


def _writable_run(tracker: Tracker) -> Run:
    experiment = tracker.client.get_experiment_by_name(RECORD_EXPERIMENT) or tracker.create_experiment(
        RECORD_EXPERIMENT
    )
    if experiment.lifecycle_stage == "deleted":
        tracker.client.restore_experiment(experiment.experiment_id)
    if DESCRIPTION not in experiment.tags:
        tracker.client.set_experiment_tag(experiment.experiment_id, DESCRIPTION, _NOTE)
    if not tracker.runs(experiment.experiment_id, "record"):
        tracker.finish(tracker.start(experiment.experiment_id, "record", "record", {DESCRIPTION: _NOTE}))
    run = tracker.runs(experiment.experiment_id, "record")[0]
    tracker.undelete(run)
    if run.info.status != "FINISHED":
        tracker.finish(run)
    return run

"""PostgreSQL as the tracking store itself, with no MLflow server. Each working folder stands for a machine."""

import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import pytest
from mlflow import MlflowClient
from sqlalchemy import NullPool, create_engine, text

from raamil.errors import InputError, MachineError
from search import Workspace, stopping
from search.holdout.append_log import append_entry, read_entries
from search.stores import locks
from search.stores.locations import RECORD_EXPERIMENT, Location, storage_url
from search.stores.locks import database_lock
from search.stores.tracking import DamagedArtifact, Tracker
from search.study.stored import find_study, study_with_id
from tests.postgres import PASSWORD
from tests.processes import run, wait_for
from tests.stores import Store


def test_writers_that_race_on_the_holdout_record_lose_no_entry(postgres, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_ENABLE_ASYNC_LOGGING", "true")  # It would hide from a writer that it has lost.
    locations = [Location.of(tmp_path / name, postgres.url("mlflow")) for name in "abc"]
    with ThreadPoolExecutor(3) as pool:
        trackers = list(pool.map(Tracker, locations))
    first, second, _ = trackers

    def add(tracker):
        append_entry(tracker, lambda entries: {"by": tracker.location.folder.name, "saw": len(entries)})

    def start_a_rival_run(seconds):
        """As a writer does who found no run, and whose clock is behind."""
        experiment = second.client.get_experiment_by_name(RECORD_EXPERIMENT).experiment_id
        second.start(experiment, "record", "record", {}, started=seconds)

    def overtaken(entries):
        asked.append(len(entries))
        if len(asked) == 1:
            start_a_rival_run(seconds=2000)
        if len(asked) <= 2:
            add(second)
        return {"by": "a", "saw": len(entries)}

    asked = []
    append_entry(first, overtaken)
    assert asked == [0, 1, 2]
    start_a_rival_run(seconds=1000)
    assert [entry["by"] for entry in read_entries(first)] == ["b", "b", "a"]

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(add, trackers * 4))
    entries = read_entries(second)
    assert [entry["saw"] for entry in entries] == list(range(15))
    assert sorted(entry["by"] for entry in entries[3:]) == sorted("abc" * 4)

    shutil.rmtree(tmp_path / "a/mlruns")
    with pytest.raises(DamagedArtifact, match="Mount that folder"):
        read_entries(second)


def test_a_study_in_databases_with_a_registry_elsewhere_and_asynchronous_logging(empty, flags, postgres, tmp_path):
    tracking, optuna, registry = postgres.url("mlflow"), postgres.url("optuna"), f"sqlite:///{tmp_path}/registry.db"
    variables = {
        "MLFLOW_TRACKING_URI": tracking,
        "MLFLOW_REGISTRY_URI": registry,
        "MLFLOW_ENABLE_ASYNC_LOGGING": "true",
    }
    words = ["run", *flags, "--trials", 1, "--model", "vanilla", "--storage"]
    assert "Optuna cannot share" in run(empty, *words, tracking, code=2, **variables).err
    searched = run(empty, *words, optuna, **variables)
    store = Store(empty, uri=storage_url(tracking))
    assert store.versions() == []
    champion = MlflowClient(registry, registry).get_model_version_by_alias("raamil-cohort", "champion")
    assert champion.run_id == store.runs("trial")[0].info.run_id

    (elsewhere := tmp_path / "elsewhere").mkdir()
    with database_lock(storage_url(optuna), "cohort"):  # As a driver on another machine holds it.
        for more, password in ((["--storage", optuna], {}), ([], {"PGPASSWORD": PASSWORD})):
            refused = run(elsewhere, "evaluate", "--study", "cohort", *more, code=2, **variables, **password)
            assert "already running" in refused.err
    with database_lock(storage_url(tracking), "cohort", owner="tracking"), pytest.raises(InputError, match="already"):
        Workspace(elsewhere, tracking_uri=tracking).run(empty / "cohort")
    assert store.looks() == []

    looked = run(empty, "evaluate", "--study", "cohort", **variables)
    assert "give --storage or set PGPASSWORD" in looked.err
    assert "--again" in run(elsewhere, "evaluate", "--study", "cohort", code=2, **variables).err
    run(elsewhere, "predict", "models:/raamil-cohort@champion", empty / "cohort/images/pat000", **variables)
    assert (store.looks(), {run.info.status for run in store.runs()}) == (["1"], {"FINISHED"})
    assert [*empty.glob("*.db"), *elsewhere.glob("*.db")] == []
    assert PASSWORD not in searched.out + searched.err + looked.out + looked.err


def test_a_lock_that_went_with_its_connection_stops_the_work(postgres, monkeypatch):
    monkeypatch.setattr(locks, "LOCK_CHECK_SECONDS", 0.05)
    url = storage_url(postgres.url("optuna"))
    with pytest.raises(MachineError, match="lock was lost"), locks.database_lock(url, "study"):
        with create_engine(url, poolclass=NullPool).connect() as other:
            other.execute(text("SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory'"))
        wait_for(stopping.check, seconds=20)
    stopping.check()


def test_studies_are_listed_and_found_past_a_thousand_experiments(copied):
    with closing(sqlite3.connect(copied.folder / "mlflow.db")) as connection, connection:
        connection.executemany(
            "INSERT INTO experiments (name, lifecycle_stage, creation_time, last_update_time) VALUES (?, ?, ?, ?)",
            [(f"other {number}", "active", 2**42, 2**42) for number in range(1001)],
        )
    assert Workspace(copied.folder).studies().study.tolist() == ["cohort"]
    tracker = Tracker(Location.of(copied.folder))
    assert study_with_id(tracker, find_study(tracker, "cohort").plan.id).plan.name == "cohort"


def test_running_runs_are_stopped_past_the_first_page(tmp_path, monkeypatch):
    tracker = Tracker(Location.of(tmp_path))
    experiment = tracker.create_experiment("study").experiment_id
    for number in range(5):
        tracker.start(experiment, "fold", str(number), {})
    monkeypatch.setattr(tracker.client, "search_runs", partial(tracker.client.search_runs, max_results=2))
    tracker.stop_running(experiment)
    assert [run.info.status for run in tracker.runs(experiment, "fold")] == ["KILLED"] * 5

"""What an earlier release stored must open, whole. The archives are never made again.

Each holds a working folder: the test cohort, the tiny encoder, its cache, a finished study of ten
trials with one look, and ``expected.csv``, which ``search.predict`` wrote at the time. That of format 2 is an auto
study of stain-normalised tiles, with an operating point, a class order, subgroups and an amendment. That of
format 3 has a learnt blend, marks, a covariate and the AUC as its objective. That of format 4 has a manifest, sampled
tiles, an operating point, and a covariate with its range. That of format 5 has feature files instead, with a study of
survival, one of a measured value whose hold-out is closed, and a cross-validation.
"""

import sqlite3
import subprocess
import sys
from contextlib import closing

import alembic.command
import pandas as pd
import pytest
from mlflow.store.db.utils import _get_alembic_config

from tests.cohorts import read_table
from tests.processes import run
from tests.stores import Store, contents, unpack

MODEL = "models:/raamil-cohort/1"
LOAD = f"import mlflow; m = mlflow.pyfunc.load_model({MODEL!r}); print(m.predict(m.input_example).iloc[0].patient_id)"


@pytest.mark.parametrize(
    ("name", "baseline"),
    [("format-1", "vanilla"), ("format-2", "paper"), ("format-3", "detector"), ("format-4", "clinical")],
)
def test_a_stored_study_opens_predicts_and_goes_on(name, baseline, tmp_path):
    store = unpack(name, tmp_path)
    cache = {"RAAMIL_CACHE": str(tmp_path / "cache")}
    assert "Test set, look 1, version 1, 8 patients" in run(tmp_path, "run", "--study", "cohort", **cache).out
    store.assert_finished(10)
    assert "--again" in run(tmp_path, "evaluate", "--study", "cohort", code=2).err

    run(tmp_path, "predict", MODEL, "cohort", "--out", "now.csv")
    for then, now in zip(read_table(tmp_path / "expected.csv"), read_table(tmp_path / "now.csv"), strict=True):
        for column, value in then.items():
            if column.startswith(("p_", "calibrated_", "risk")):
                assert float(now[column]) == pytest.approx(float(value), abs=1e-3)
            elif column in ("patient_id", "trained_on", "status"):
                assert now[column] == value
    assert subprocess.check_output([sys.executable, "-c", LOAD], cwd=tmp_path, text=True) == "synthetic-example\n"

    assert "Encoded 0 images" in run(tmp_path, "run", "--study", "cohort", "--trials", 11, "--workers", 1, **cache).err
    assert (len(store.runs("trial")), store.looks()) == (11, ["1"])
    run(tmp_path, "evaluate", "--study", "cohort", "--again")
    assert store.looks() == ["1", "2"]
    assert len(store.table(store.runs("holdout")[1], f"baselines/{baseline}.csv")) == 8


@pytest.mark.parametrize(("study", "columns"), [("cohort", ["risk", "survival_100"]), ("marker", ["low", "high"])])
def test_a_stored_model_of_another_outcome_predicts_and_goes_on(study, columns, tmp_path):
    unpack("format-5", tmp_path)
    run(tmp_path, "predict", f"models:/raamil-{study}/1", "cohort", "--out", "now.csv")
    then, now = (pd.read_csv(tmp_path / name) for name in (f"expected-{study}.csv", "now.csv"))
    pd.testing.assert_frame_equal(now[["patient_id", *columns]], then[["patient_id", *columns]], atol=1e-3)
    run(tmp_path, "run", "--study", study, "--trials", 3, "--workers", 1)
    assert len(Store(tmp_path, study).runs("trial")) == 3


def test_a_stored_cross_validation_is_reported_with_no_training(tmp_path):
    unpack("format-5", tmp_path)
    words = ["--features", "other", "--outer-folds", 2, "--preset", "auto", "--trials", 2, "--max-epochs", 2]
    assert "Outer fold" not in run(tmp_path, "crossval", *words, "--out", "now").err
    then, now = (pd.read_csv(tmp_path / name / "predictions.csv") for name in ("expected", "now"))
    pd.testing.assert_frame_equal(now[then.columns], then)


def test_stored_choices_and_amendments_are_still_reported(tmp_path):
    unpack("format-2", tmp_path)
    run(tmp_path, "report", "--study", "cohort", "--out", "report.html")
    page = (tmp_path / "report.html").read_text()
    for stored in ("Amendment 1", "80% sensitivity", "kappa", "By site"):
        assert stored in page


def test_a_store_of_an_earlier_mlflow_is_upgraded_and_one_of_a_later_is_left_alone(tmp_path):
    def revision(database):
        with closing(sqlite3.connect(database)) as connection:
            return connection.execute("SELECT version_num FROM alembic_version").fetchone()

    unpack("format-3", tmp_path)
    expected, database = run(tmp_path, "list").out, tmp_path / "mlflow.db"
    today = revision(database)
    alembic.command.downgrade(_get_alembic_config(f"sqlite:///{database}"), "-1")
    earlier = revision(database)
    assert run(tmp_path, "list").out == expected
    (backup,) = tmp_path.glob("mlflow.db.before-*")
    assert (revision(database), revision(backup), backup.stat().st_mode & 0o007) == (today, earlier, 0)

    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = 'of the future'")
    before = contents(tmp_path)
    assert "pip install --upgrade mlflow" in run(tmp_path, "list", code=2).err
    assert contents(tmp_path) == before

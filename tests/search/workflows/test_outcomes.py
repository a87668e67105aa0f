"""Whole studies of survival and of a continuous value."""

import base64
import shutil
import signal

import numpy as np
import pytest
import requests

from raamil import InputError
from search import Workspace
from tests.cohorts import read_table, tokens, write_features, write_table
from tests.pauses import Pause
from tests.processes import Command, model_server, run
from tests.stores import Store

PATIENTS, HELD_OUT = 70, 30
FLAGS = {
    "survival": ["--survival", "days", "status=Dead", "--horizons", "100", "--covariates", "age"],
    "continuous": ["--continuous", "marker", "--subgroups", "site"],
}
QUICK = ["--features", "cohort", "--preset", "auto", "--trials", 2, "--max-epochs", 2, "--workers", 1]
CHOSEN = {"survival": "c_index", "continuous": "r2"}


def write_cohort(folder, other_holdout=False):
    """One feature says how ill a patient is, and age says nothing."""
    rng = np.random.default_rng(0)
    rows = []
    for number, (ill, luck, visit) in enumerate(rng.uniform(size=(PATIENTS, 3))):
        write_features(folder / f"P{number:02}.h5", tokens(number, ill))
        held = number < HELD_OUT
        ill = 1.2 - 2 * ill if held and other_holdout else ill
        days, followed = round(1000 * np.exp(-4 * ill) * (0.5 + luck)), round(900 * visit)
        outcomes = (min(days, followed), "Dead" if days < followed else "Alive", round(10 * ill + 2 * luck, 2))
        rows.append((f"P{number:02}", *outcomes, 40 + number * 7 % 31, "NS"[number % 2], "test" if held else "train"))
    write_table(folder / "labels.csv", ["patient_id", "days", "status", "marker", "age", "site", "split"], rows)


@pytest.fixture(scope="module", params=FLAGS)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def store(shared, kind):
    """A study that was killed once, resumed and evaluated."""

    def build(folder):
        write_cohort(folder / "cohort")
        Command(folder, "run", *QUICK, *FLAGS[kind], pause=Pause("trial 0:")).paused().stop(signal.SIGKILL)
        run(folder, "run", "--study", "cohort")
        (folder / "printed.txt").write_text(run(folder, "evaluate", "--study", "cohort").out)

    return Store(shared(kind, build))


def test_the_look_has_the_documented_columns_and_shows_skill(store, kind):
    (look,) = store.runs("holdout")
    columns, least = {
        "survival": (["patient_id", "time", "event", "risk"], {"c_index": 0.75}),
        "continuous": (["patient_id", "value", "prediction"], {"r2": 0.4, "pearson": 0.7, "mae": 0}),
    }[kind]
    assert list(store.table(look, "predictions.csv")[0])[: len(columns)] == columns
    assert all(look.data.metrics[f"holdout_{name}"] > value for name, value in least.items())
    assert all(f"cv_{CHOSEN[kind]}" in trial.data.metrics for trial in store.runs("trial"))


def test_nothing_depends_on_the_hold_outs_outcomes_or_on_a_kill(store, kind, tmp_path):
    write_cohort(tmp_path / "cohort", other_holdout=True)
    run(tmp_path, "run", *QUICK, *FLAGS[kind])
    other = Store(tmp_path)
    assert [trial.value for trial in other.optuna_trials()] == [trial.value for trial in store.optuna_trials()]
    assert other.champion().tags["raamil.rules"] == store.champion().tags["raamil.rules"]


def test_the_server_agrees_with_the_look(store, kind):
    row = store.table(store.runs("holdout")[0], "predictions.csv")[0]
    content = base64.b64encode((store.folder / f"cohort/{row['patient_id']}.h5").read_bytes()).decode()
    record = {"patient_id": "P", "images": [content]} | ({"age": 40} if kind == "survival" else {})
    with model_server("models:/raamil-cohort@champion", store.folder) as url:
        (answer,) = requests.post(f"{url}/invocations", json={"dataframe_records": [record]}).json()["predictions"]
    for name in {"survival": ["risk", "survival_100"], "continuous": ["prediction", "low", "high"]}[kind]:
        assert answer[name] == pytest.approx(float(row[name]), abs=1e-4)
    assert answer.get("risk_group") == row.get("risk_group")


def test_the_report_and_the_bundle_speak_of_that_outcome_alone(store, kind, tmp_path):
    Workspace(store.folder).study("cohort").report(tmp_path / "report.html", bundle=tmp_path / "bundle")
    texts = " ".join(
        (tmp_path / "bundle" / name).read_text() for name in ("captions.txt", "methods.md", "model-card.md")
    )
    wanted = {
        "survival": ["Kaplan-Meier", "Log-rank p", "observed survival"],
        "continuous": ["against true", "By site"],
    }
    assert all(words in texts for words in wanted[kind])
    assert not any(word in texts for word in ("diagnos", "F1", "AUC", "logistic", "majority"))


def test_with_covariates_the_result_leads_with_what_the_images_add(store, kind):
    printed = (store.folder / "printed.txt").read_text()
    assert ("patients\nThe images add to the clinical variables: the c-index goes from" in printed) == (
        kind == "survival"
    )


def test_new_patients_with_no_outcome_get_predictions_maps_and_a_review_page(store, kind, tmp_path):
    for number in range(3):
        write_features(tmp_path / f"new/N{number}.h5", tokens(100 + number, number / 2))
    write_table(tmp_path / "new/labels.csv", ["patient_id", "age"], [(f"N{number}", 50) for number in range(3)])
    outputs = {"review": tmp_path / "review.html", "heatmaps": tmp_path / "maps"}
    table = Workspace(store.folder).study("cohort").predict(tmp_path / "new", **outputs)
    assert table[{"survival": "risk", "continuous": "prediction"}[kind]].is_monotonic_increasing
    page = (tmp_path / "review.html").read_text()
    assert page.index(">N2</a>") < page.index(">N1</a>")
    assert read_table(tmp_path / "maps/N0/regions.csv")


def test_an_external_cohort_is_read_by_the_studys_columns(store, kind, tmp_path):
    copy = shutil.copytree(store.folder, tmp_path / "copy")
    rows = read_table(copy / "cohort/labels.csv")[:12]
    for number in range(12):
        write_features(copy / f"other/E{number}.h5", tokens(200 + number, number / 12))
    renamed = [(f"E{number}", *list(row.values())[1:-1]) for number, row in enumerate(rows)]
    write_table(copy / "other/labels.csv", list(rows[0])[:-1], renamed)
    look = Workspace(copy).study("cohort").evaluate(features=copy / "other")
    assert (len(look.predictions), CHOSEN[kind] in look.figures.index) == (12, True)


def test_the_list_of_studies_names_the_metric(store, kind):
    (row,) = Workspace(store.folder).studies().itertuples()
    assert row.test == store.runs("holdout")[0].data.metrics[f"holdout_{CHOSEN[kind]}"]
    assert np.isnan(row.cv_weighted_f1)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"positive": ["Dead"]}, "--positive is about the classes"),
        ({"annotations": "cells.csv"}, "--annotations teaches the detector"),
        ({"horizons": [5000]}, "past the development patients' longest follow-up"),
        ({"covariates": ["days"]}, "states the outcome itself"),
        ({"continuous": "marker"}, "one outcome"),
        ({"survival": ["days", "status"]}, "never guessed"),
        ({"survival": None, "continuous": "marker", "horizons": [1]}, "needs --survival"),
    ],
)
def test_what_has_no_meaning_is_refused_before_anything_is_stored(tmp_path, options, said):
    write_cohort(tmp_path / "cohort")
    with pytest.raises(InputError, match=said):
        Workspace(tmp_path).run(features=tmp_path / "cohort", **{"survival": ["days", "status=Dead"]} | options)
    assert not (tmp_path / "mlflow.db").exists()

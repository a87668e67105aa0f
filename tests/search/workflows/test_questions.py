"""A reviewer's questions: clinical variables, AUC, a shifted group, more patients, and a model of one's own."""

import base64
import csv
import json
import re
import shutil

import numpy as np
import pytest
import requests
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from raamil import Ensemble, InputError
from raamil.members import networks
from raamil.nn.settings import OwnModel, TrainingSettings
from search import Workspace
from search.reporting.kinds.classes import coefficients
from search.stores.locations import Location
from search.study.own_model_check import try_own_model
from search.study.stored import open_study
from tests.cohorts import feature_cohort, write_features, write_table
from tests.processes import model_server
from tests.stores import Store

MAXIMUM = """import torch

class Maximum(torch.nn.Module):
    def __init__(self, *, width, classes, k=1):
        super().__init__()
        self.score, self.k = torch.nn.Linear(width, classes), k

    def forward(self, tokens, places):
        scores = self.score(tokens)
        return scores.topk(min(self.k, len(tokens)), dim=0).values.mean(0), None
"""
HELD_OUT = 120


def halves(folder, other_holdout=False):
    """400 patients, whose images and age each hold half of the signal."""
    rng, rows = np.random.default_rng(0), []
    for number in range(400):
        name, ill, held = f"P{number:03}", number % 2, number < HELD_OUT
        values = rng.normal(size=(4, 8))
        values[:, 3] += 0.7 * ill
        write_features(folder / f"{name}.h5", values)
        age = f"{rng.normal(50 + 14 * (ill != (held and other_holdout)), 10):.1f}".replace(".", ",")
        rows.append(
            (name, ("well", "ill")[ill], "test" if held else "train", "" if number == 7 else age, "FM"[rng.integers(2)])
        )
    write_table(folder / "labels.csv", ["patient_id", "label", "split", "age", "sex"], rows)
    return {row[0]: row for row in rows}


def run_halves(folder, **changes):
    halves(folder / "cohort", **changes)
    (folder / "quick.toml").write_text("[space]\nlearning_rate = 3e-3")
    options = {"covariates": ["age", "sex"], "objective": "auc", "config": folder / "quick.toml", "max_epochs": 3}
    return Workspace(folder).run(features=folder / "cohort", trials=2, workers=1, **options)


@pytest.fixture(scope="session")
def clinical(shared):
    def build(folder):
        study = run_halves(folder)
        study.evaluate()
        study.export(folder / "model")

    return shared("clinical", build)


def served(url, path, **fields):
    record = {"patient_id": "P", "images": [base64.b64encode(path.read_bytes()).decode()], **fields}
    return requests.post(f"{url}/invocations", json={"dataframe_records": [record]}, timeout=60)


def test_the_coefficients_are_scikit_learns_mean_over_the_folds(clinical):
    study = open_study(Location.of(clinical), "cohort")
    plan = study.plan
    values = np.array([plan.covariates.read(patient.covariates).numbers for patient in plan.development])
    truth = np.array([patient.label == "ill" for patient in plan.development])
    fitted = []
    for fold in range(5):
        training = plan.folds != fold
        standard = np.nan_to_num(StandardScaler().fit_transform(values[training]))
        fitted.append(LogisticRegression(class_weight="balanced").fit(standard, truth[training]).coef_[0])
    found = coefficients(study, "well")
    assert list(found) == ["age", "sex: f", "sex: m"]
    assert [ratio.mean for (ratio,) in found.values()] == pytest.approx(np.mean(fitted, axis=0), abs=0.005)


def test_images_and_columns_together_beat_each_alone_and_agree_everywhere(clinical, tmp_path):
    store, study = Store(clinical), Workspace(clinical).study("cohort")
    look = store.runs("holdout")[0]
    tables = {
        name: store.table(look, f"{name}.csv") for name in ("predictions", "baselines/clinical", "baselines/images")
    }
    truth = np.array([row["label"] == "ill" for row in tables["predictions"]])
    risks = [np.array([float(row["p_ill"]) for row in table]) for table in tables.values()]
    both, *alone = ((risk[truth][:, None] > risk[~truth]).mean() for risk in risks)
    assert both > max(alone) + 0.02

    predicted = study.predict(features=clinical / "cohort")[:HELD_OUT]
    assert predicted.p_ill.tolist() == pytest.approx(risks[0], abs=1e-6)
    assert predicted.covariate_notes.dropna().tolist() == ["age is missing"]
    _, _, _, age, sex = list(csv.reader((clinical / "cohort/labels.csv").read_text().splitlines()))[1]
    with model_server(str(clinical / "model"), tmp_path) as url:
        path = clinical / "cohort/P000.h5"
        (answer,) = served(url, path, age=float(age.replace(",", ".")), sex=sex.lower()).json()["predictions"]
        assert (answer["p_ill"], answer["covariate_notes"]) == (pytest.approx(risks[0][0], abs=1e-6), "")
        (answer,) = served(url, path, age=None, sex="X").json()["predictions"]
        assert answer["covariate_notes"].startswith('age is missing; sex "X" was not seen')
        (blank,), (far,) = (served(url, path, age=age, sex="F").json()["predictions"] for age in (None, 999))
        assert (far["status"], far["p_ill"]) == ("out_of_range", blank["p_ill"])
        assert far["covariate_notes"].startswith('age "999" is far outside')
        assert (refusal := served(url, path, age=50)).status_code == 400
        assert "sex" in refusal.text
    (tmp_path / "new").mkdir()
    shutil.copy(path, tmp_path / "new")
    with pytest.raises(InputError, match='no column "age"'):
        study.predict(features=tmp_path / "new")


def test_ages_in_days_are_out_of_range_on_the_review_page_and_spend_no_look(tmp_path):
    study, new = run_halves(tmp_path), tmp_path / "new"
    rows = [("N0", "well", 21900, "F"), ("N1", "ill", 25550, "M"), ("N2", "well", 18250, "F"), ("N3", "ill", 38, "M")]
    for number in range(4):
        write_features(new / f"N{number}.h5", np.random.default_rng([1, number]).normal(size=(4, 8)))
    write_table(new / "labels.csv", ["patient_id", "label", "age", "sex"], rows)
    predicted = study.predict(features=new, review=tmp_path / "review.html")
    assert (predicted.status == "out_of_range").tolist() == [True, True, True, False]
    assert "In age, this patient is far outside" in (tmp_path / "review.html").read_text()

    with pytest.raises(InputError, match='"age" cannot be used for 3 of the 4'):
        study.evaluate(features=new)
    assert Store(tmp_path).runs("external") == []


def test_the_holdouts_covariates_change_nothing_that_is_fitted(clinical, tmp_path):
    other = run_halves(tmp_path, other_holdout=True).export(tmp_path / "model")
    files = sorted(path.relative_to(other) for path in other.glob("artifacts/*/*") if path.suffix != ".npz")
    assert len(files) == 8
    assert all((other / name).read_bytes() == (clinical / "model" / name).read_bytes() for name in files)


def test_the_auc_is_the_objective_throughout(clinical):
    store, study = Store(clinical), Workspace(clinical).study("cohort")
    assert [trial.value for trial in store.optuna_trials()] == pytest.approx(study.trials.cv_roc_auc.tolist())
    metrics = store.runs("study")[0].data.metrics
    assert f"CV AUC corrected         {metrics['corrected_cv_roc_auc']:.3f}" in study.summary
    assert "On AUC it beat" in study.summary


def test_the_bundle_can_be_submitted(clinical, tmp_path):
    study = Workspace(clinical).study("cohort")
    page = study.report(tmp_path / "report.html", bundle=tmp_path / "bundle").read_text()
    for text in ("Would more patients help?", f"its patients: {4 * HELD_OUT}", "are not shown to differ"):
        assert text in page
    (table,) = (tmp_path / "bundle").glob("table-*-the-patients-characteristics.csv")
    assert [row[0] for row in csv.reader(table.read_text().splitlines())][-4:] == [
        "age",
        "age: not given",
        "sex: F",
        "sex: M",
    ]
    for name in ("roc-curve", "examples", "learning-curve"):
        (figure,) = (tmp_path / "bundle").glob(f"figure-??-{name}.png")
        assert round(Image.open(figure).info["dpi"][0]) == 300
    methods = (tmp_path / "bundle/methods.md").read_text()
    assert "The investigators stated the split" in methods
    assert re.findall(r"\(reference (\d+)\)", methods) == re.findall(r"(?m)^(\d+)\. ", methods) != []


def test_a_batch_that_is_shifted_is_called_that_although_its_patients_are_familiar(clinical, tmp_path, capsys):
    rng = np.random.default_rng(5)
    for number in range(40):
        write_features(tmp_path / f"new/N{number}.h5", rng.normal(size=(4, 8)) + 0.35 * (np.arange(8) > 4))
    write_table(
        tmp_path / "new/labels.csv", ["patient_id", "label", "age", "sex"], [(f"N{n}", "", 50, "F") for n in range(40)]
    )
    assert (Workspace(clinical).study("cohort").predict(features=tmp_path / "new").status == "ok").mean() > 0.8
    assert "these patients differ from the development patients" in capsys.readouterr().err


def test_an_own_model_is_searched_and_served_after_its_file_is_gone(tmp_path, monkeypatch):
    feature_cohort(tmp_path / "cohort", [f"P{number:02}" for number in range(30)])
    (tmp_path / "mine.py").write_text(MAXIMUM)
    (tmp_path / "mine.toml").write_text("[space]\nk = [1, 3]")
    options = {"features": tmp_path / "cohort", "max_epochs": 2, "workers": 1, "config": tmp_path / "mine.toml"}
    workspace = Workspace(tmp_path)
    workspace.run(model=f"{tmp_path}/mine.py:Maximum", trials=1, **options)
    (tmp_path / "mine.py").write_text(MAXIMUM.replace("mean(0)", "sum(0)"))
    with pytest.raises(InputError, match="is not that which it stored"):
        workspace.run(model=f"{tmp_path}/mine.py:Maximum", trials=2, **options)
    (tmp_path / "mine.py").unlink()
    study = workspace.run(trials=2, **options)
    first = study.evaluate().predictions.iloc[0]
    assert study.trials.k[0] == 1
    assert "the paper's recipe" in study.summary
    assert "<h1>cohort: Maximum" in study.report().read_text()

    exported, path = (
        shutil.move(study.export(tmp_path / "model"), tmp_path / "elsewhere"),
        tmp_path / f"cohort/{first.patient_id}.h5",
    )
    with model_server(str(exported), tmp_path / "elsewhere") as url:
        assert served(url, path).json()["predictions"][0]["p_A"] == pytest.approx(first.p_A, abs=1e-6)
    assert (
        json.loads(next(exported.glob("artifacts/*/ensemble.json")).read_text())["settings"]["own_model"]["source"]
        == MAXIMUM
    )
    monkeypatch.setattr(networks, "MOST_VALUES", 100)
    with pytest.raises(InputError, match="--max-tiles"):
        Ensemble.load(exported).predict([path])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (".mean(0), None", ", None", r"line 8 .*and not \(1, 2\)"),
        (", None", "", "line 8 .*two things"),
        ("self.score(tokens)", "self.score(tokens.T)", "line 9 .*RuntimeError"),
        ("min(self.k, len(tokens))", "8", "line 10 .*bag of 1 tokens"),
        ("scores = ", "scores == = ", "line 9 .*SyntaxError"),
        ("self.score(tokens)", "self.score(tokens) + torch.rand(2)", "same state_dict"),
        ("import torch", "import torch, helpers", "line 1: helpers"),
        ("width, classes, k", "dim, k", "line 4 .*TypeError"),
        ("class Maximum", "class Other", "no subclass of torch.nn.Module called Maximum"),
    ],
)
def test_a_module_that_breaks_the_contract_is_refused_with_its_line_before_anything_is_stored(
    tmp_path, old, new, cause
):
    feature_cohort(tmp_path / "cohort", [f"P{number:02}" for number in range(30)])
    (tmp_path / "mine.py").write_text(MAXIMUM.replace(old, new))
    with pytest.raises(InputError, match=f"mine.py.*{cause}"):
        Workspace(tmp_path).run(features=tmp_path / "cohort", model=f"{tmp_path}/mine.py:Maximum")
    assert not (tmp_path / "mlflow.db").exists()


@pytest.mark.parametrize("line", ['model = "own"', 'model = "mine.py:Maximum"', 'own = "print(1)"'])
def test_a_config_file_cannot_name_code(tmp_path, line):
    (tmp_path / "a.toml").write_text(f"[space]\n{line}")
    with pytest.raises(InputError, match=r"a\.toml"):
        Workspace(tmp_path).run(features=tmp_path, config=tmp_path / "a.toml")


@pytest.mark.parametrize("name", ["Hierarchical", "ABMIL"])
def test_the_manuals_models_keep_the_contract_and_learn(name, pytestconfig):
    blocks = re.findall(r"```python\n(.*?)```", (pytestconfig.rootpath / "docs/questions.md").read_text(), re.S)
    settings = TrainingSettings(
        model="own", own_model=OwnModel("a.py", name, next(b for b in blocks if f"class {name}" in b))
    )
    try_own_model(settings, 8, 2)
    torch.manual_seed(0)
    network, places = (
        networks.UsersModel.untrained(settings, 8, 2),
        torch.tensor([[n // 6, 0, n % 6] for n in range(12)]),
    )
    optimiser = torch.optim.Adam(network.parameters(), 0.02)
    for step in range(200):
        bag = torch.randn(1, 12, 8)
        bag[0, 7, 0] += 8 * (step % 2)
        torch.nn.functional.cross_entropy(network(bag, places), torch.tensor(step % 2)).backward()
        optimiser.step()
        optimiser.zero_grad()
    logits, evidence = network.with_evidence(bag, places)
    assert (logits.argmax(), evidence.argmax()) == (1, 7)

"""From probabilities to decisions, on a finished study: operating points, amendments, the card and the bundle."""

import csv
import shutil

import mlflow.pyfunc
import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import accuracy_score, cohen_kappa_score

from raamil.stats.operating_point import Target
from search import InputError, Workspace
from search.stores.locations import Location
from search.study.choices import DecisionOptions
from search.study.stored import open_study
from tests.cohorts import AWKWARD, add_patients, picture, read_table, save, write_table
from tests.processes import run
from tests.stores import Store, unpack

GRADES = AWKWARD[::-1]
CHOICES = ["--positive", *AWKWARD[1:], "--sensitivity", 0.9, "--class-order", *GRADES, "--subgroups", "Site"]


@pytest.fixture(scope="session")
def decided(shared, reference):
    """The reference study, given an operating point after its look."""

    def build(folder):
        shutil.copytree(reference.folder, folder, dirs_exist_ok=True)
        command = run(folder, "run", "--study", "cohort", *CHOICES, RAAMIL_CACHE=str(folder / "cache"))
        (folder / "printed.txt").write_text(command.out)

    return Store(shared("decided", build))


def test_an_operating_point_is_added_with_no_training_and_marked_as_late(reference, decided):
    assert len(decided.runs()) == len(reference.runs())
    champion, printed = decided.champion(), (decided.folder / "printed.txt").read_text()
    assert (str(champion.version), champion.tags["chosen_afterwards"]) == ("2", "true")
    assert "chosen_afterwards" not in reference.champion().tags
    assert "Its threshold is not evaluated on the test set" in printed
    assert "evaluate --study cohort --again" in printed
    assert "chosen after the test set had been opened" in champion.description


def test_its_look_needs_again_and_reports_referrals_kappa_and_subgroups(decided, tmp_path):
    store = Store(shutil.copytree(decided.folder, tmp_path / "copy"))
    assert "--again" in run(store.folder, "evaluate", "--study", "cohort", code=2).err
    study = Workspace(store.folder).study("cohort")
    result = study.evaluate(again=True)
    rows = result.predictions
    assert [name[2:] for name in rows if name.startswith("p_")] == list(GRADES)
    risk = rows[[f"calibrated_{name}" for name in AWKWARD[1:]]].sum(axis=1)
    assert rows.risk.tolist() == pytest.approx(risk.tolist())
    positive = rows.label.isin(AWKWARD[1:])
    assert result.figures.value["referral_sensitivity"] == pytest.approx(rows.refer[positive].mean())
    assert result.figures.value["referral_specificity"] == pytest.approx(1 - rows.refer[~positive].mean())
    kappa = cohen_kappa_score(rows.label, rows.prediction, labels=list(GRADES), weights="quadratic")
    assert result.figures.value["quadratic_kappa"] == pytest.approx(kappa)
    printed = study.summary
    assert "chosen after the test set had been opened" in printed
    assert sum(-(-max(len(line), 1) // 120) for line in printed.splitlines()) <= 35

    study.report(bundle=tmp_path / "bundle")
    by_site = read_table(min((tmp_path / "bundle").glob("table-*-by-site.csv")))
    assert {row["Site"]: int(row["Patients"]) for row in by_site} == rows.site.value_counts().to_dict()
    drawings = sorted((tmp_path / "bundle").glob("figure-*.svg"))
    assert len(drawings) >= 8
    assert {round(Image.open(path.with_suffix(".png")).info["dpi"][0]) for path in drawings} == {300}
    methods = (tmp_path / "bundle/methods.md").read_text()
    for fact in (
        "36 patients with one diagnosis each",
        "10 trials",
        "90% sensitivity",
        "scored 2 times",
        "after the test set",
    ):
        assert fact in methods
    with pytest.raises(InputError, match="not an empty folder"):
        study.report(bundle=tmp_path / "bundle")

    card = (study.export(tmp_path / "model") / "README.md").read_text()
    assert card == store.champion().description == store.client.get_registered_model("raamil-cohort").description
    assert f"weighted F1 of {result.figures.value['weighted_f1']:.3f}" in card
    assert ("cc0-1.0" in card, "pat0" in card, "<b>" in card.replace("\\<", "")) == (True, False, False)
    served = mlflow.pyfunc.load_model(str(tmp_path / "model"))
    answer = served.predict(served.input_example).iloc[0]
    assert (answer["status"], answer["refer"]) == ("unfamiliar", True)


def test_blank_and_unfamiliar_patients_are_marked_and_referred(decided, tmp_path):
    add_patients(tmp_path / "new", range(100, 112), AWKWARD)
    (tmp_path / "new/labels.csv").unlink()
    glass = np.random.default_rng(0).normal(240, 1, (32, 32, 3)).astype(np.uint8)
    save(Image.fromarray(glass), tmp_path / "new/images/glass/0.png")
    save(Image.blend(picture(0), Image.new("RGB", (32, 32), "purple"), 0.5), tmp_path / "new/images/other/0.png")
    rows = Workspace(decided.folder).study("cohort").predict(tmp_path / "new").set_index("patient_id")
    assert list(rows.columns[5:9]) == ["agreement", "images", "trained_on", "status"]
    assert rows.status[["glass", "other"]].tolist() == ["blank", "unfamiliar"]
    assert rows.refer[["glass", "other"]].all()
    assert (rows.status == "ok").sum() >= 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"positive": "=1+1"}, "takes both --positive"),
        ({"positive": "=1+1", "sensitivity": 0.99}, "takes at least 99 positive development patients"),
        ({"positive": "=1+1", "sensitivity": 90}, "such as 0.9 for 90%"),
        ({"positive": "cancer", "sensitivity": 0.9}, 'no class "cancer"'),
        ({"positive": AWKWARD, "sensitivity": 0.9}, "names every class"),
        ({"class_order": AWKWARD[:2]}, "not at all"),
        ({"subgroups": "age"}, 'no column "age"'),
        ({"folds_by": "site"}, "folds_by is site, and was not given"),
    ],
)
def test_a_wrong_choice_is_refused_and_changes_nothing(copied, options, message):
    with pytest.raises(InputError, match=message):
        Workspace(copied.folder).run(study="cohort", **options)
    assert (copied.runs("study")[0].info.status, len(copied.versions())) == ("FINISHED", 1)


def test_corrected_labels_amend_a_look_and_take_none(copied):
    look = copied.runs("holdout")[0]
    before, study = copied.path(look, "predictions.csv").read_bytes(), Workspace(copied.folder).study("cohort")
    patient = copied.table(look, "predictions.csv")[0]["patient_id"]
    rows = [list(row.values()) for row in read_table(copied.folder / "cohort/labels.csv")]
    row = next(row for row in rows if row[0] == patient)
    row[1] = next(name for name in AWKWARD if name != row[1])
    table = write_table(copied.folder / "cohort/labels.csv", ["patient_id", "label", "site"], rows)
    with pytest.raises(InputError, match="add --relabel"):
        study.evaluate()

    result = study.evaluate(relabel=table)
    labels = [row[1], *result.predictions.label[1:]]
    assert result.amended.value["accuracy"] == pytest.approx(accuracy_score(labels, result.predictions.prediction))
    assert result.figures.value["accuracy"] == look.data.metrics["holdout_accuracy"]
    assert (copied.looks(), copied.path(look, "predictions.csv").read_bytes()) == (["1"], before)
    assert "Amendment 1" in study.summary
    assert "Amendment 1" in Workspace(copied.folder).run(study="cohort").summary  # The study is still the same.
    assert "nothing is amended" in run(copied.folder, "evaluate", "--study", "cohort", "--relabel", table).err
    with pytest.raises(InputError, match='row 2: the model has no class "D"'):
        study.evaluate(relabel=write_table(copied.folder / "new.csv", ["patient_id", "label"], [(patient, "D")]))


def test_no_look_is_spent_while_an_operating_point_waits_to_be_registered(copied):
    DecisionOptions(Target(AWKWARD[:1], 0.8)).remember(open_study(Location.of(copied.folder), "cohort"))
    with pytest.raises(InputError, match="outdated model"):
        Workspace(copied.folder).study("cohort").evaluate(again=True)
    assert copied.looks() == ["1"]


def test_a_released_model_keeps_its_columns_and_says_how_to_get_a_review(tmp_path):
    store, model = unpack("format-1", tmp_path), "models:/raamil-cohort@champion"
    header = next(csv.reader(run(tmp_path, "predict", model, "cohort").out.splitlines()))
    assert header == [*read_table(tmp_path / "expected.csv")[0], "coverage"]
    refusal = run(tmp_path, "predict", model, "cohort", "--review", "page.html", code=2).err
    assert "run --study cohort --positive CLASS --sensitivity 0.9" in refusal

    runs, positive = len(store.runs()), header[3].removeprefix("p_")
    run(tmp_path, "run", "--study", "cohort", "--positive", positive, "--sensitivity", 0.8)
    run(tmp_path, "predict", model, "cohort", "--review", "page.html")
    assert (len(store.runs()), (tmp_path / "page.html").read_text().count("<article")) == (runs, 36)

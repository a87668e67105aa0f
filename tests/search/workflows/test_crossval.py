import json
import shutil
import signal
from collections import Counter

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from raamil import InputError
from search import Workspace
from tests.cohorts import feature_cohort, read_table, write_table
from tests.pauses import Pause
from tests.processes import Command, run
from tests.search.workflows.test_outcomes import write_cohort
from tests.stores import Store, unpack

IDS = [f"P{number:02}" for number in range(40)]
QUICK = {"trials": 1, "max_epochs": 1, "workers": 1}
WORDS = ["--features", "cohort", "--splits", "folds.csv", "--trials", 1, "--max-epochs", 1, "--workers", 1]
WORDS += ["--preset", "auto", "--positive", "B", "--sensitivity", 0.8, "--out", "out"]


def lay_out(folder, **columns):
    feature_cohort(folder / "cohort", IDS, **columns)
    rows = [(name, *("train", "test")[:: 1 if number < 20 else -1]) for number, name in enumerate(IDS)]
    write_table(folder / "folds.csv", ["patient_id", "fold_0", "fold_1"], rows)


@pytest.fixture(scope="module")
def done(shared):
    def build(folder):
        lay_out(folder)
        (folder / "printed.txt").write_text(run(folder, "crossval", *WORDS).out)

    return shared("crossval", build)


@pytest.fixture
def copy(done, tmp_path):
    return shutil.copytree(done, tmp_path / "copy")


def test_each_patient_has_a_prediction_and_the_pooled_figure_is_of_those(done):
    rows = read_table(done / "out/predictions.csv")
    assert [(row["patient_id"], row["outer_fold"]) for row in rows] == [
        *((name, "0") for name in IDS[20:]),
        *((name, "1") for name in IDS[:20]),
    ]
    (root,) = Store(done, "cohort-crossval").runs("crossval")
    auc = roc_auc_score([row["label"] for row in rows], [float(row["p_B"]) for row in rows])
    assert root.data.metrics["pooled_roc_auc"] == pytest.approx(auc)
    by_fold = [float(row["roc_auc"]) for row in read_table(done / "out/folds.csv")]
    assert root.data.metrics["mean_roc_auc"] == pytest.approx(np.mean(by_fold))


def test_it_is_one_tree_of_runs_and_registers_no_model(done):
    store = Store(done, "cohort-crossval")
    runs = store.runs()
    assert [run.data.tags["level"] for run in runs if "mlflow.parentRunId" not in run.data.tags] == ["crossval"]
    assert Counter(run.data.tags["outer_fold"] for run in store.runs("trial")) == {"0": 1, "1": 1}
    assert ({run.info.status for run in runs}, list(store.client.search_registered_models())) == ({"FINISHED"}, [])


def test_it_ends_with_the_command_that_makes_a_model(done):
    last = (done / "printed.txt").read_text().splitlines()[-1]
    assert ("run --features cohort" in last, "--preset auto" in last, "--splits" in last) == (True, True, False)


def test_its_own_folds_are_no_second_look(done):
    page = (done / "out/report.html").read_text()
    assert ("In nested cross-validation, it found" in page, "Not a fresh test" in page) == (True, False)
    assert "own fold&#39;s threshold" in page
    assert "nested cross-validation" in (done / "out/bundle/methods.md").read_text()


def test_a_folds_own_labels_do_not_change_its_predictions(done, tmp_path):
    lay_out(tmp_path, label=["AB"[(number + (number >= 20)) % 2] for number in range(40)])
    run(tmp_path, "crossval", *WORDS)
    ours, theirs = (read_table(folder / "out/predictions.csv") for folder in (done, tmp_path))
    scores = [[(row["p_B"], row["risk"], row["refer"]) for row in rows] for rows in (ours, theirs)]
    assert scores[0][:20] == scores[1][:20]
    assert scores[0][20:] != scores[1][20:]


def test_a_killed_one_resumes_to_the_same_predictions(done, tmp_path):
    lay_out(tmp_path)
    for moment in ("trial 0:", "Outer fold 1"):
        Command(tmp_path, "crossval", *WORDS, pause=Pause(moment)).paused().stop(signal.SIGKILL)
    assert "Outer fold 0" not in run(tmp_path, "crossval", *WORDS).err
    assert read_table(tmp_path / "out/predictions.csv") == read_table(done / "out/predictions.csv")


def test_a_resume_with_other_flags_is_refused(copy):
    assert "differs from it in its flags" in run(copy, "crossval", *WORDS, "--seed", 1, code=2).err


def test_subgroups_are_added_with_no_training(copy):
    rows = read_table(copy / "cohort/labels.csv")
    write_table(
        copy / "cohort/labels.csv", [*rows[0], "sex"], ([*row.values(), "FM"[n // 2 % 2]] for n, row in enumerate(rows))
    )
    assert "Outer fold" not in run(copy, "crossval", *WORDS, "--subgroups", "sex").err
    assert "By sex" in (copy / "out/report.html").read_text()


def test_a_baseline_that_some_folds_lack_is_left_out(copy):
    """Vanilla MIL is one only where a fold's best trial has region-affinity attention."""
    run(copy, "crossval", *WORDS)  # The copied store learns its new place.
    store = Store(copy, "cohort-crossval")
    (look,) = (run for run in store.runs("holdout") if run.data.tags["outer_fold"] == "1")
    details = json.loads(store.path(look, "look.json").read_text())
    details["baselines"].remove("detector")
    store.path(look, "look.json").write_text(json.dumps(details))
    verdict = run(copy, "crossval", *WORDS).out
    assert ("the linear member" in verdict, "the detector" in verdict) == (True, False)


def test_a_later_study_says_that_its_patients_were_scored(copy):
    study = Workspace(copy).run(features=copy / "cohort", **QUICK)
    with pytest.raises(InputError, match=r'look 1 of "cohort-crossval" \(a cross-validation\)'):
        study.evaluate()


def test_two_extractors_cross_validations_are_paired(copy):
    workspace = Workspace(copy)
    other = workspace.crossval(features=feature_cohort(copy / "other", IDS, seed=1), outer_folds=2, **QUICK)
    compared = workspace.compare("cohort-crossval", other)
    assert compared.patients == 40
    assert compared.differences.value.item() == pytest.approx(-np.diff(compared.studies.value).item())
    assert compared.studies.value["other-crossval"] == other.figures.value["weighted_f1"]


def test_it_is_refused_while_a_hold_out_of_its_patients_is_closed(copied):
    Workspace(copied.folder).run(features=feature_cohort(copied.folder / "new", IDS), **QUICK)
    with pytest.raises(InputError, match=r'8 of these patients are in the hold-out of "new".*evaluate --study new'):
        Workspace(copied.folder).crossval(features=copied.folder / "new", **QUICK)


def test_a_column_of_folds_gives_the_outer_folds(tmp_path):
    feature_cohort(tmp_path / "cohort", IDS, fold=[(8, 10)[number < 16] for number in range(40)])
    assert Workspace(tmp_path).crossval(features=tmp_path / "cohort", **QUICK).folds.tested.tolist() == [24, 16]


def test_a_stated_test_set_is_not_pooled_unasked(tmp_path):
    feature_cohort(tmp_path / "cohort", IDS, split=["test"] * 10 + ["train"] * 30)
    with pytest.raises(InputError, match=r"sets 10 patients aside.*--ignore-split"):
        Workspace(tmp_path).crossval(features=tmp_path / "cohort")
    assert not (tmp_path / "mlflow.db").exists()


@pytest.mark.parametrize(
    ("outcome", "figure"), [({"survival": ["days", "status=Dead"]}, "c_index"), ({"continuous": "marker"}, "pearson")]
)
def test_other_outcomes_are_cross_validated_by_whole_sites(tmp_path, outcome, figure):
    write_cohort(tmp_path / "cohort")
    options = outcome | QUICK | {"preset": "auto", "ignore_split": True, "folds_by": "site", "out": tmp_path / "out"}
    result = Workspace(tmp_path).crossval(features=tmp_path / "cohort", **options)
    assert (len(result.predictions), set(result.predictions.groupby("outer_fold").site.nunique())) == (70, {1})
    assert result.figures.value[figure] > 0.7


@pytest.fixture(scope="module")
def twins(shared):
    def build(folder):
        workspace = Workspace(folder)
        workspace.run(
            features=feature_cohort(folder / "one", IDS, split=["test"] * 12 + ["train"] * 28), **QUICK
        ).evaluate()
        workspace.run(features=feature_cohort(folder / "two", IDS, seed=1), **QUICK)

    return shared("extractors", build)


def test_two_extractors_of_one_cohort_get_one_split(twins):
    assert Store(twins, "one").splits() == Store(twins, "two").splits()


def test_two_extractors_hold_out_opens_once(twins):
    with pytest.raises(InputError, match="12 of these 12 patients were scored before"):
        Workspace(twins).study("two").evaluate()


def test_compare_pairs_two_extractors_development_patients_and_their_looks(twins, tmp_path):
    workspace = Workspace(shutil.copytree(twins, tmp_path / "copy"))
    looks = [Store(twins, "one").runs("holdout")[0].data.metrics["holdout_weighted_f1"]]
    looks.append(workspace.study("two").evaluate(again=True).figures.value["weighted_f1"])
    compared = workspace.compare("one", "two")
    assert (compared.patients, compared.looks.value.item()) == (28, pytest.approx(looks[0] - looks[1]))


@pytest.mark.parametrize("name", ["format-3", "format-4"])
def test_a_stored_studys_hold_out_is_known_under_another_extractor(name, tmp_path):
    unpack(name, tmp_path)
    splits = {row["patient_id"]: row for row in read_table(next(tmp_path.glob("mlruns/**/splits.csv")))}
    other = feature_cohort(
        tmp_path / "other", list(splits), label=[row["label"].lstrip("'") for row in splits.values()]
    )
    patients = Workspace(tmp_path).check(features=other).patients
    assert patients.split.tolist() == [row["split"] for row in splits.values()]


def test_different_people_get_a_split_of_their_own(twins, tmp_path):
    cohort = feature_cohort(tmp_path / "three", IDS, seed=2)
    audits = [Workspace(twins).check(features=cohort, different_people=flag) for flag in (False, True)]
    assert [(audit.patients.split == "holdout").sum() for audit in audits] == [12, 8]
    assert ["--different-people" in " ".join(audit.warnings) for audit in audits] == [True, False]

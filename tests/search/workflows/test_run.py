import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
from sklearn import metrics

from raamil.tables.spreadsheets import unescape
from tests.cohorts import AWKWARD, picture, read_table, save
from tests.processes import overriding, run
from tests.search.conftest import TRIALS
from tests.stores import Store, contents

CLASSES = sorted(AWKWARD)


def figures(rows):
    truth = [unescape(row["label"]) for row in rows]
    predicted = [unescape(row["prediction"]) for row in rows]
    return {
        "accuracy": metrics.accuracy_score(truth, predicted),
        "weighted_f1": metrics.f1_score(truth, predicted, average="weighted"),
    }


def test_an_unbroken_study_is_finished(reference):
    reference.assert_finished(TRIALS)


def test_the_study_run_says_what_it_was_made_from(reference):
    (study,) = reference.runs("study")
    assert {"data_hash", "split_hash", "encoder_hash", "seed", "patience"} <= study.data.params.keys()


def test_the_study_run_has_the_searchs_history(reference):
    assert reference.path(reference.runs("study")[0], "plots/history.svg").exists()


def test_the_first_trial_has_the_papers_values(reference):
    first = reference.runs("trial")[0].data.params
    assert [first[k] for k in ("kernel_size", "focal_gamma", "label_smoothing", "learning_rate")] == [
        "3",
        "2.0",
        "0.05",
        "0.0002",
    ]


def test_weak_trials_are_pruned(reference):
    assert {trial.data.tags["state"] for trial in reference.runs("trial")} == {"complete", "pruned"}


def test_a_trials_figures_are_those_of_its_folds_predictions(reference):
    (study,) = reference.runs("study")
    splits = reference.splits()
    for trial in reference.runs("trial"):
        folds = reference.folds_of(trial.info.run_id)
        assert trial.data.tags["mlflow.parentRunId"] == study.info.run_id
        assert (len(folds) == 5) == ("cv_weighted_f1" in trial.data.metrics) == (trial.data.tags["state"] == "complete")
        for fold in folds:
            rows = reference.table(fold, "predictions.csv")
            assert {row["patient_id"] for row in rows} == {
                p for p, row in splits.items() if row["fold"] == fold.data.params["fold"]
            }
            assert fold.data.metrics["best_weighted_f1"] == pytest.approx(figures(rows)["weighted_f1"])
            assert {"train_loss", "val_loss", "val_accuracy", "lr", "gate", "train_seconds"} <= fold.data.metrics.keys()
        if len(folds) == 5:
            scores = [fold.data.metrics["best_weighted_f1"] for fold in folds]
            logged = trial.data.metrics
            assert (logged["cv_weighted_f1"], logged["cv_weighted_f1_std"]) == pytest.approx(
                (np.mean(scores), np.std(scores))
            )


def test_a_study_has_three_baselines(reference):
    assert {baseline.data.tags["model"] for baseline in reference.runs("baseline")} == {
        "vanilla",
        "logistic",
        "majority",
    }


def test_the_champion_is_the_best_trials_own_checkpoints(reference):
    champion, study = reference.champion(), reference.runs("study")[0].data.metrics
    winner = reference.client.get_run(champion.run_id)
    best = max(trial.data.metrics.get("cv_weighted_f1", 0) for trial in reference.runs("trial"))
    assert winner.data.metrics["cv_weighted_f1"] == study["best_cv_weighted_f1"] == pytest.approx(best)
    for number, fold in enumerate(reference.folds_of(champion.run_id)):
        packed = reference.path(winner, f"model/artifacts/ensemble/fold-{number}.safetensors")
        assert packed.read_bytes() == reference.path(fold, "model.safetensors").read_bytes()
    for text in (champion.description, (reference.folder / "printed.txt").read_text()):
        assert f"{best:.3f}" in text
        assert f"{study['corrected_cv_weighted_f1']:.3f} (95% CI" in text


def test_the_holdout_figures_are_scikit_learns_on_the_logged_predictions(reference):
    (look,) = reference.runs("holdout")
    rows = reference.table(look, "predictions.csv")
    assert [row["patient_id"] for row in rows] == [
        p for p, row in reference.splits().items() if row["split"] == "holdout"
    ]
    assert "'=1+1" in {row["label"] for row in rows}
    truth = np.array([[unescape(row["label"]) == name for name in CLASSES] for row in rows])
    p = np.array([[float(row[f"p_{name}"]) for name in CLASSES] for row in rows])
    expected = figures(rows) | {
        "roc_auc": metrics.roc_auc_score(truth, p, average="weighted"),
        "pr_auc": metrics.average_precision_score(truth, p, average="weighted"),
        **{f"pr_auc_class_{c}": metrics.average_precision_score(truth[:, c], p[:, c]) for c in range(3)},
    }
    assert {name: look.data.metrics[f"holdout_{name}"] for name in expected} == pytest.approx(expected)
    assert len(reference.table(look, "baselines/vanilla.csv")) == len(rows)


def test_the_same_command_again_changes_nothing_even_in_a_copy(reference, copied, flags):
    original = contents(reference.folder)
    assert "moved or copied" in run(copied.folder, "run", *flags, "--trials", TRIALS).err
    before = contents(copied.folder)
    assert "total stays 10" in run(copied.folder, "run", *flags, "--trials", 2).err
    again = run(copied.folder, "run", "--study", "cohort")
    assert again.out in (reference.folder / "printed.txt").read_text()
    assert contents(copied.folder) == before
    assert copied.path(copied.runs("study")[0], "report.html").is_relative_to(copied.folder)
    copied.assert_finished(TRIALS)
    assert contents(reference.folder) == original


def test_holdout_pixels_and_the_number_of_workers_change_no_score(reference, empty, flags):
    for number, (name, row) in enumerate(reference.splits().items()):
        if row["split"] == "holdout":
            for index in range(2):
                save(picture([9, number, index]), empty / "cohort/images" / name / f"{index}.png")
    splits = reference.path(reference.runs("study")[0], "splits.csv")
    changes = ["--labels", splits, "--split-seed", 7, "--trials", 4]
    assert "smoke test" in run(empty, "run", *overriding(flags, workers=2), *changes, fresh=True).err
    assert "--split-seed 7 " in run(empty, "run", "--study", "cohort", "--patience", 2, code=2).err
    store = Store(empty)
    assert store.splits() == reference.splits()
    assert store.fold_results() == {key: value for key, value in reference.fold_results().items() if int(key[0]) < 4}


def test_a_trials_logged_params_and_seed_repeat_it(reference, copied, flags):
    trial = reference.client.get_run(reference.champion().run_id).data.params
    fixed = [f"{name} = {trial[name]}" for name in ("kernel_size", "focal_gamma", "label_smoothing", "learning_rate")]
    (copied.folder / "one.toml").write_text("\n".join(["[space]", *fixed]))
    name = "it's 50% /once/"
    changes = ["--config", "one.toml", "--seed", trial["seed"], "--trials", 1, "--study", name]
    words = ["run", *overriding(flags, workers=2), *changes]
    command = run(copied.folder, *words, RAAMIL_CACHE=str(copied.folder / "cache"))
    assert "Encoded 0 images" in command.err
    repeated = Store(copied.folder, name).fold_results()
    assert [repeated["0", fold][1:] for fold in "01234"] == [
        reference.fold_results()[trial["trial"], fold][1:] for fold in "01234"
    ]
    model = re.search(r"Registered model +(.+) \(version", command.out)[1]
    assert run(copied.folder, "predict", model, "cohort/images/pat000").out.startswith("patient_id")


def test_other_settings_are_refused_with_a_free_name(copied, flags):
    err = run(copied.folder, "run", "--study=cohort", "--seed", 3, "--max-epochs", 4, "--no-prune", code=2).err
    assert all(text in err for text in ("seed is 3, and was 0", "max_epochs is 4, and was 3", "pruning is False"))
    assert shlex.split(err.splitlines()[-1])[3:9] == ["--seed", "3", "--max-epochs", "4", "--no-prune", "--data"]
    assert err.endswith("--trials 10 --study cohort-2\n")
    copied.assert_finished(TRIALS)


def test_another_encoder_is_refused(copied, flags):
    assert "other weights" in run(copied.folder, "run", *overriding(flags, encoder="resnet18.a1_in1k"), code=2).err
    copied.assert_finished(TRIALS)


def test_other_images_are_refused(copied, flags):
    save(picture(999), copied.folder / "cohort/images/pat004/2.png")
    assert "other images: pat004" in run(copied.folder, "run", *flags, code=2).err
    copied.assert_finished(TRIALS)


def test_wrong_input_is_refused_before_anything_is_stored(empty, flags):
    assert "no_such_model" in run(empty, "run", *overriding(flags, encoder="no_such_model"), code=2).err
    assert "There is no" in run(empty, "report", "--study", "cohort", code=2).err
    shutil.rmtree(empty / "cohort/images/pat001")
    (empty / "cohort/images/pat002/0.png").write_text("not an image")
    assert "2 problems" in run(empty, "run", *flags, code=2).err
    checked = json.loads(run(empty, "check", "--data", "cohort", "--json", code=2).out)
    place = {"split": "development", "fold": 0}
    assert checked["patients"][0] == {"patient_id": "pat000", "label": "=1+1", "images": 2} | place
    assert len(checked["errors"]) == 2
    assert ["mean colour" in warning for warning in checked["warnings"]] == [True]
    assert {path.name for path in empty.iterdir()} == {"cohort", ".raamil"}


@pytest.mark.parametrize("command", ["run", "check", "predict", "evaluate", "export", "report"])
def test_help_waits_for_no_heavy_import(command, tmp_path):
    words = [sys.executable, "-X", "importtime", "-m", f"search.{command}", "--help"]
    done = subprocess.run(words, capture_output=True, text=True, cwd=tmp_path, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "argparse" in imported
    assert not imported & {"torch", "mlflow", "numpy", "optuna"}


def test_a_wheel_runs_the_job_from_an_empty_folder(empty, flags, tmp_path, pytestconfig):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("raamil", "search"):
        shutil.copytree(pytestconfig.rootpath / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(pytestconfig.rootpath / name, source)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, source], check=True)
    subprocess.run([*pip, "install", "--no-deps", "--target", site, next(tmp_path.glob("*.whl"))], check=True)
    assert {path.name for path in site.iterdir() if "dist-info" not in path.name} == {"bin", "raamil", "search"}

    words = [site / "bin/raamil", "run", *flags, "--trials", "1", "--model", "vanilla"]
    subprocess.run(words, cwd=empty, env=os.environ | {"PYTHONPATH": str(site)}, check=True)
    assert list(site.glob("raamil/training/__pycache__/token_kernels.*.nbi")), (
        "the workers did not use the wheel's code"
    )
    store = Store(empty)
    assert "Vanilla MIL" in store.champion().description
    assert {baseline.data.tags["model"] for baseline in store.runs("baseline")} == {"logistic", "majority"}
    assert len(read_table(store.path(store.runs("trial")[0], "predictions.csv"))) == 28

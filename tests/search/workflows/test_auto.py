"""``--preset auto``, on a cohort whose diagnosis shows only at full detail."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from raamil import Ensemble
from search import InputError, Workspace
from tests.cohorts import HELD_OUT, fine_cohort, read_table, some_of, tiny_encoder
from tests.processes import run
from tests.stores import Store

WORDS = ["--data", "cohort", "--preset", "auto", "--max-epochs", 2, "--workers", 1]
WORDS += ["--positive", "ill", "--sensitivity", 0.8]


@pytest.fixture(scope="session")
def deep(shared):
    return f"local-dir:{shared('deep', lambda folder: tiny_encoder(folder, depth=3))}"


@pytest.fixture(scope="session")
def auto(shared, deep):
    def build(folder):
        fine_cohort(folder / "cohort")
        command = run(folder, "run", *WORDS, "--trials", 3, "--encoder", deep)
        run(folder, "evaluate", "--study", "cohort")
        (folder / "printed.txt").write_text(command.err + command.out)

    return Store(shared("auto", build))


def plan_of(store):
    return json.loads(store.path(store.runs("study")[0], "study.json").read_text())


def model_files(store):
    version = store.champion()
    folder = store.path(store.client.get_run(version.run_id), version.source.rpartition("/")[2])
    return folder, {path.name: path for path in folder.glob("artifacts/*/*")}


def test_the_scout_says_its_cost_and_finds_the_scale(auto):
    printed, study = (auto.folder / "printed.txt").read_text(), auto.runs("study")[0]
    assert "2 scales on 30 development patients, from coarse to fine. That takes encoding up to 150 " in printed
    whole, tiled = auto.table(study, "scout/scales.csv")
    assert (whole["chosen"], tiled["scale"], tiled["chosen"]) == ("False", "tiles of 32 px", "True")
    assert float(tiled["weighted_f1"]) > 0.9 > float(whole["weighted_f1"])
    assert len(auto.table(study, "scout/predictions.csv")) == 60
    assert plan_of(auto)["view"] == {"tile": 32, "layers": [1, 2], "edge_strips": True}
    assert "tiles of 32 px (chosen)" in auto.path(study, "report.html").read_text()
    assert "best scale, epoch, trial and weights" in auto.path(study, "report.html").read_text()
    assert "over trial 0" in printed


def test_one_look_scores_the_blend_the_papers_recipe_and_the_linear_member(auto, tmp_path):
    look = auto.runs("holdout")[0]
    rows = {name: auto.table(look, f"baselines/{name}.csv") for name in ("paper", "linear", "logistic", "majority")}
    assert {len(table) for table in rows.values()} == {HELD_OUT}
    assert all(row["prediction"] == row["label"] for row in rows["linear"])
    paper = next(each.data.params for each in auto.runs("baseline") if each.data.tags["model"] == "paper")
    assert (paper["model"], paper["token_share"], paper["layer"]) == ("raa", "1.0", "0")

    looked = auto.table(look, "predictions.csv")
    tested = some_of(auto.folder / "cohort/images", [row["patient_id"] for row in looked], tmp_path / "tested")
    predicted = Workspace(auto.folder).study("cohort").predict(tested, heatmaps=tmp_path / "maps")
    assert predicted.p_ill.tolist() == pytest.approx([float(row["p_ill"]) for row in looked], abs=1e-6)
    assert Image.open(tmp_path / "maps/P00/scale.png").height > 0.9 * 120  # It has the line on the attention member.


def test_a_folds_one_checkpoint_holds_every_member_as_it_was_scored(auto):
    ensemble = Ensemble.load(model_files(auto)[0])
    fold = auto.folds_of(auto.champion().run_id)[0]
    checkpoint = auto.path(fold, "model.safetensors").read_bytes()
    alone = Ensemble(ensemble.tokeniser, ensemble.settings, ensemble.outcome, [checkpoint], blend=ensemble.blend)
    runs = {each.data.tags["model"]: each for each in auto.runs("baseline")}
    names = ("paper", "detector", "linear", "logistic")
    partners = {n: {row["patient_id"]: row["p_ill"] for row in auto.table(runs[n], "predictions.csv")} for n in names}
    for row in auto.table(fold, "predictions.csv"):
        served = alone.predict([auto.folder / f"cohort/images/{row['patient_id']}/0.png"])
        assert served.members["attention"][0, 0] == pytest.approx(float(row["p_ill"]), abs=1e-4)
        for name, table in partners.items():
            assert served.members[name][0, 0] == pytest.approx(float(table[row["patient_id"]]), abs=1e-4)


def test_nothing_is_fitted_on_or_chosen_by_the_holdout(auto, deep, tmp_path):
    fine_cohort(tmp_path / "cohort", other_holdout=True)
    run(tmp_path, "run", *WORDS, "--trials", 3, "--encoder", deep)
    other = Store(tmp_path)
    assert plan_of(other)["patients"][0]["keys"] != plan_of(auto)["patients"][0]["keys"]
    for part in ("view", "scout", "scout_optimism"):
        assert plan_of(other)[part] == plan_of(auto)[part]
    assert other.fold_results() == auto.fold_results()
    ours, theirs = model_files(auto)[1], model_files(other)[1]
    assert json.loads(ours["decisions.json"].read_text())["operating_point"]["positives"] == 15
    assert theirs["decisions.json"].read_text() == ours["decisions.json"].read_text()
    np.testing.assert_equal(dict(np.load(theirs["familiarity.npz"])), dict(np.load(ours["familiarity.npz"])))


def test_flags_override_the_preset_and_studies_are_compared(auto, deep, tmp_path):
    folder = shutil.copytree(auto.folder, tmp_path / "copy")
    refusal = run(folder, "run", "--study", "cohort", "--preset", "paper", code=2).err
    assert "preset is paper, and was auto" in refusal
    assert "--tile" not in refusal

    words = ["--study", "fixed", "--encoder", deep, "--tile", 64, "--layer", 2, "--model", "raa"]
    assert "Scouting" not in run(folder, "run", *WORDS, *words, "--trials", 1).err
    fixed = Store(folder, "fixed")
    assert plan_of(fixed)["view"] == {"tile": 64, "layer": 2, "layers": [1], "edge_strips": True}
    assert {"layer", "model"}.isdisjoint(fixed.optuna_trials()[0].params)
    assert "vanilla" in {each.data.tags["model"] for each in fixed.runs("baseline")}
    Workspace(folder).study("fixed").report(bundle=tmp_path / "bundle")
    assert (
        "were: the tuned network; the tuned network without region-affinity attention"
        in (tmp_path / "bundle/methods.md").read_text()
    )

    compared = Workspace(folder).compare("fixed", "cohort")
    assert (compared.patients, list(compared.studies.index)) == (30, ["cohort", "fixed"])
    gap = compared.differences.loc[("cohort", "fixed")]
    assert gap.value == pytest.approx(compared.studies.value.diff().abs().iloc[1])
    assert gap.low > 0
    reported = Workspace(folder).studies().set_index("study").corrected_cv_weighted_f1
    assert compared.studies.value.to_dict() == pytest.approx(reported.to_dict(), abs=1e-6)
    assert run(folder, "compare", "fixed", "cohort").out.strip() == compared.summary.strip()
    assert (Store(folder).looks(), fixed.looks()) == (["1"], [])
    with pytest.raises(InputError, match="two or more"):
        Workspace(folder).compare("cohort", "cohort")


def test_an_encoder_table_in_the_settings(deep, tmp_path):
    fine_cohort(tmp_path / "cohort")
    (tmp_path / "own.toml").write_text(
        '[encoder]\nname = "ours"\nweights = "ours.safetensors"\narchitecture = "vit_tiny_patch16_224"\nsize = 32\n'
        "arguments = { img_size = 32, patch_size = 8, embed_dim = 16, depth = 3, num_heads = 2 }\n"
        "mean = [0.7, 0.5, 0.6]\nstd = [0.2, 0.2, 0.2]\n"
        '[space]\nmodel = ["vanilla", "raa"]\nstandardise = [true, false]'
    )
    shutil.copy(f"{deep.removeprefix('local-dir:')}/model.safetensors", tmp_path / "ours.safetensors")
    words = ["run", "--data", "cohort", "--config", "own.toml", "--max-epochs", 1, "--workers", 1]
    assert "has an [encoder] table" in run(tmp_path, *words, "--encoder", "uni", code=2).err
    command = run(tmp_path, *words, "--trials", 1)
    assert "Encoder: ours, at 32 x 32 px, with mean (0.700, 0.500, 0.600)" in command.err
    assert "model raa" in command.out
    assert "Encoded 0 images" in run(tmp_path, "run", "--study", "cohort", "--trials", 2, "--workers", 1).err
    assert len(read_table(Store(tmp_path).path(Store(tmp_path).runs("trial")[1], "predictions.csv"))) == 30

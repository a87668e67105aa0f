"""Screening: a few telling tiles among a thousand, a reader's marks, and patients who are only partly read."""

import json
import re
import shutil

import numpy as np
import pytest

from raamil import Ensemble, InputError
from search import Workspace
from tests.cohorts import read_table, some_of, write_features, write_table
from tests.stores import Store

STEP = 224
QUICK = {"trials": 1, "max_epochs": 2, "workers": 1}


def rare_cohort(folder, patients, tiles, tinted=0.0):
    """Three tiles of each ill patient are shifted along one axis. A tint shifts all of theirs along another.

    Returns those tiles' centres. The first third of the patients are held out.
    """
    rng, rows, cells = np.random.default_rng(0), [], []
    coords = np.stack(np.divmod(np.arange(tiles), 32), axis=1) * STEP
    for number in range(patients):
        name, ill, values = f"P{number:03}", number % 2, rng.normal(size=(tiles, 48))
        if ill:
            rare = rng.choice(tiles, 3, replace=False)
            values[rare, 0] += 4.5 if tinted else 8
            values[:, 1] += tinted
            cells += [(name, f"{name}.h5", *(coords[tile] + STEP // 2), "HSIL") for tile in rare]
        write_features(folder / f"{name}.h5", values, coords)
        rows.append((name, ("well", "ill")[ill], "test" if number < patients // 3 else "train"))
    write_table(folder / "labels.csv", ["patient_id", "label", "split"], rows)
    return cells


def write_cells(path, cells):
    return write_table(path, ["patient_id", "image", "x", "y", "cell_label"], cells)


def holds_a_cell(region, patient, cells):
    left, top, right, bottom = (int(region[side]) for side in ("left", "top", "right", "bottom"))
    return any(name == patient and left <= x < right and top <= y < bottom for name, _, x, y, _ in cells)


def ensemble_json(folder):
    store = Store(folder)
    model = store.path(store.client.get_run(store.champion().run_id), store.champion().source.rpartition("/")[2])
    return {path.name: json.loads(path.read_text()) for path in model.glob("artifacts/*/*.json")}


def test_three_tiles_in_a_thousand_are_found_with_no_marks(tmp_path):
    cells = rare_cohort(tmp_path / "cohort", 120, 1024)
    study = Workspace(tmp_path).run(features=tmp_path / "cohort", preset="auto", **QUICK)
    store = Store(tmp_path)
    report = store.path(store.runs("study")[0], "report.html")
    assert "regions were not checked" in report.read_text()
    assert study.evaluate().figures.value["roc_auc"] >= 0.95
    weights = ensemble_json(tmp_path)["ensemble.json"]["blend"]["weights"]
    assert weights.keys() == {"attention", "paper", "detector", "linear", "logistic"}
    assert weights["logistic"] < weights["detector"] / 2
    assert '<th scope="col">Weight</th>' in report.read_text()

    ill = ("P001", "P003", "P005")
    batch = some_of(tmp_path / "cohort", [f"{patient}.h5" for patient in ill], tmp_path / "batch")
    study.predict(features=batch, heatmaps=tmp_path / "maps")
    for patient in ill:
        regions = read_table(tmp_path / "maps" / patient / "regions.csv")
        assert (regions[0]["member"], regions[0]["class"]) == ("detector", "ill")
        assert holds_a_cell(regions[0], patient, cells)
        evidence = [float(region["evidence"]) for region in regions]
        assert evidence == sorted(evidence, reverse=True)
        assert evidence[0] != float(regions[0]["attention"])


@pytest.fixture(scope="session")
def tinted(shared):
    """The diagnosis shows in every tile, so that nothing needs to find the cells."""

    def build(folder):
        write_cells(folder / "cells.csv", rare_cohort(folder / "cohort", 60, 256, tinted=3))

    return shared("tinted", build)


def test_a_few_marks_teach_the_detector_and_those_of_the_holdout_change_nothing(tinted, tmp_path):
    cells = [list(row.values()) for row in read_table(tinted / "cells.csv")]
    held_out, few = [cell for cell in cells if cell[0] < "P020"], [cell for cell in cells if cell[0] > "P040"]
    elsewhere = [[name, image, 100, 100, label] for name, image, _, _, label in held_out]
    options = {"features": tinted / "cohort", "preset": "auto", "positive": ["ill"], "sensitivity": 0.8, **QUICK}
    studies = {}
    for name, marks in {"right": held_out, "wrong": elsewhere}.items():
        (tmp_path / name).mkdir()
        table = write_cells(tmp_path / name / "cells.csv", [*few, *marks])
        studies[name] = Workspace(tmp_path / name).run(annotations=table, **options)
        studies[name].evaluate()

    assert Store(tmp_path / "right").fold_results() == Store(tmp_path / "wrong").fold_results()
    assert ensemble_json(tmp_path / "right") == ensemble_json(tmp_path / "wrong")
    assert "which is from the detector" in studies["right"].summary
    hits = {}
    for name in studies:
        store = Store(tmp_path / name)
        hits[name] = json.loads(store.path(store.runs("holdout")[0], "look.json").read_text())["pointing"]["unaided"][
            "detector"
        ]
    assert hits["right"]["patients"] == 10
    assert hits["right"]["top_hits"] >= 8 > 2 >= hits["wrong"]["top_hits"]
    assert "Any of the top five" in studies["right"].report().read_text()

    assert Workspace(tmp_path / "right").run(annotations=tmp_path / "right/cells.csv", **options).version == 1
    with pytest.raises(InputError, match=r"(?s)have other marks.*--annotations"):
        Workspace(tmp_path / "right").run(annotations=tmp_path / "wrong/cells.csv", **options)


def test_a_model_that_scores_well_and_points_at_nothing_is_called_that(tinted, tmp_path):
    (tmp_path / "quick.toml").write_text("[space]\nlearning_rate = 3e-3")
    options = {"features": tinted / "cohort", "config": tmp_path / "quick.toml", **QUICK}
    study = Workspace(tmp_path).run(annotations=tinted / "cells.csv", **options)
    assert "Do not trust its regions" in study.summary
    Workspace(tmp_path).run(study="unmarked", **options)
    assert Store(tmp_path).fold_results() == Store(tmp_path, "unmarked").fold_results()


def test_a_model_trained_on_samples_reads_patients_whole_and_says_when_it_is_told_not_to(tinted, tmp_path):
    (tmp_path / "quick.toml").write_text("[space]\nlearning_rate = 3e-3")
    options = {"max_tiles": 32, "config": tmp_path / "quick.toml", "positive": ["ill"], "sensitivity": 0.8, **QUICK}
    study = Workspace(tmp_path).run(features=tinted / "cohort", **options)
    assert set(study.evaluate().predictions.coverage) == {1}
    shutil.copytree(tinted / "cohort", tmp_path / "new", ignore=shutil.ignore_patterns("*.csv"))
    whole, sampled = (study.predict(features=tmp_path / "new", max_tiles=most) for most in (None, 64))
    assert (set(whole.coverage), "partial" in set(whole.status), whole.refer.all()) == ({1}, False, False)
    assert (set(sampled.coverage), set(sampled.status), sampled.refer.all()) == ({0.25}, {"partial"}, True)
    served = Ensemble.load(study.export(tmp_path / "model")).predict([tmp_path / "new/P000.h5"])
    assert (served.coverage, len(served.evidence["attention"][0].values)) == (1, 256)


def smears(folder, patients, tiles, seed):
    """One tile in 1,000 has a look-alike of the abnormal cell, and an ill patient has that cell in 3% of theirs."""
    rng, rows = np.random.default_rng(seed), []
    for number in range(patients):
        values = rng.normal(size=(tiles, 16)) + 0.3 * rng.normal(size=16)
        values[rng.random(tiles) < 0.001 + 0.03 * (number % 2), 3] += 6
        write_features(folder / f"S{seed}x{number:02}.h5", values)
        rows.append((f"S{seed}x{number:02}", ("well", "ill")[number % 2]))
    write_table(folder / "labels.csv", ["patient_id", "label"], rows)
    return folder


def test_the_rules_of_a_sampled_study_suit_whole_patients_and_not_far_larger_ones(tmp_path):
    options = {"preset": "auto", "max_tiles": 100, "positive": ["ill"], "sensitivity": 0.9, **QUICK}
    study = Workspace(tmp_path).run(features=smears(tmp_path / "cohort", 60, 2000, seed=2), **options)
    stated = float(re.search(r"specificity of ([\d.]+)", study.summary)[1])
    new = study.predict(features=smears(tmp_path / "new", 60, 2000, seed=3))
    referred = new.refer.astype(bool).groupby(new.label).mean()
    assert 1 - referred["well"] == pytest.approx(stated, abs=0.25)
    assert (stated > 0.5, referred["ill"] >= 0.7, "out_of_range" in set(new.status)) == (True, True, False)

    large = study.predict(features=smears(tmp_path / "large", 2, 20_000, seed=4))
    assert (set(large.status), large.refer.all()) == ({"out_of_range"}, True)


def test_patients_too_large_to_read_whole_do_not_stop_a_sampled_study(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("raamil.members.networks.Attention.softmax_pooling", False)
    monkeypatch.setattr("raamil.members.networks.MOST_VALUES", 100 * 16)
    study = Workspace(tmp_path).run(features=smears(tmp_path / "cohort", 30, 200, seed=1), max_tiles=50, **QUICK)
    assert study.version == 1
    assert "too large to be read whole" in capsys.readouterr().err


NO_EVIDENCE = """
import torch

class Mean(torch.nn.Module):
    def __init__(self, width, classes):
        super().__init__()
        self.out = torch.nn.Linear(width, classes)

    def forward(self, tokens, places):
        return self.out(tokens.mean(0)), None
"""


def test_where_a_module_with_most_say_gives_no_evidence_another_member_gives_the_regions(tmp_path):
    names = [f"P{number:02}" for number in range(30)]
    for number, name in enumerate(names):
        values = np.random.default_rng(number).normal(size=(16, 16))
        values[:, 3] = 3 * (values[:, 3] - values[:, 3].mean()) + 1.5 * (number % 2)
        write_features(tmp_path / f"cohort/{name}.h5", values)
    write_table(tmp_path / "cohort/labels.csv", ["patient_id", "label"], zip(names, "AB" * 15, strict=True))
    (tmp_path / "mean.py").write_text(NO_EVIDENCE)
    (tmp_path / "quick.toml").write_text("[space]\nlearning_rate = 0.03")
    options = {"model": f"{tmp_path}/mean.py:Mean", "config": tmp_path / "quick.toml", **QUICK, "max_epochs": 5}
    study = Workspace(tmp_path).run(features=tmp_path / "cohort", preset="auto", **options)
    weights = ensemble_json(tmp_path)["ensemble.json"]["blend"]["weights"]
    assert weights["attention"] > max(weights["detector"], weights["paper"])
    study.predict(features=tmp_path / "cohort/P01.h5", heatmaps=tmp_path / "maps")
    assert read_table(tmp_path / "maps/P01/regions.csv")[0]["member"] in {"detector", "paper"}

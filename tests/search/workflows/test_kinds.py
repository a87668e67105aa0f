"""Tiles and other tools' features from the cohort to the server. Each route must give the same answer."""

import base64
import json

import h5py
import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
import requests
import torch
from PIL import Image, ImageDraw

from tests.cohorts import read_table, save, write_table
from tests.processes import model_server, run
from tests.stores import Store

QUICK = ["--trials", 1, "--workers", 1, "--study", "cohort"]
MODEL = "models:/raamil-cohort@champion"
COLUMNS = ["p_ill", "p_well"]
PATIENTS = [(f"P{number:02}", ("well", "ill")[number % 2]) for number in range(20)]


def smear(seed):
    """Two-coloured cells on the left half of the glass."""
    rng, image = np.random.default_rng(seed), Image.new("RGB", (200, 100), (238, 236, 238))
    pen = ImageDraw.Draw(image)
    for centre in rng.uniform(10, 85, (25, 2)):
        pen.circle(centre.tolist(), 9, tuple(rng.normal((205, 120, 180), 12).astype(int)))
        pen.circle(centre.tolist(), 4, tuple(rng.normal((80, 50, 140), 12).astype(int)))
    return image


def features_of(number, slide=0):
    """A ragged 5 x 6 grid of tiles. An ill patient's tile at x = 1768, y = 2512 stands out."""
    rng = np.random.default_rng([number, slide])
    cells = [cell for cell in np.ndindex(6, 5) if cell in ((0, 0), (3, 2)) or rng.uniform() < 0.7]
    values = rng.normal(0, 0.3, (len(cells), 12)).astype(np.float32)
    values[cells.index((3, 2)), :4] += 6 * (number % 2)
    return values, np.array(cells) * 256 + (1000, 2000)


def write_h5(path, values, coordinates):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file["features"], file["coords"] = values, coordinates


def request_for(paths):
    return [{"patient_id": "x", "images": [base64.b64encode(path.read_bytes()).decode() for path in paths]}]


def looked_and_predicted(folder, *words):
    """The look's rows, once ``predict`` is seen to give the same."""
    run(folder, "evaluate", "--study", "cohort")
    run(folder, "predict", MODEL, "--out", "p.csv", "--heatmaps", "maps", *words)
    store, predicted = Store(folder), {row["patient_id"]: row for row in read_table(folder / "p.csv")}
    rows = store.table(store.runs("holdout")[0], "predictions.csv")
    assert (len(rows), len(predicted)) == (4, 20)
    for row in rows:
        assert probabilities(predicted[row["patient_id"]]) == pytest.approx(probabilities(row), abs=1e-6)
    return rows


def probabilities(row):
    return [float(row[column]) for column in COLUMNS]


def loaded(folder):
    store = Store(folder)
    return mlflow.pyfunc.load_model(str(store.path(store.client.get_run(store.champion().run_id), "model")))


def test_tiled_and_stain_normalised_images(tmp_path, tiny):
    for number, (name, _) in enumerate(PATIENTS):
        for index in range(2):
            save(smear([number, index]), tmp_path / f"data/{name}/{index}.png")
    write_table(tmp_path / "data/labels.csv", ["patient_id", "label"], PATIENTS)
    words = ["run", "--data", "data", "--encoder", tiny, "--max-epochs", 2, *QUICK]
    view = ["--tile", 32, "--max-tiles", 12, "--layer", 1, "--stain", "macenko"]
    grey = save(smear(99).convert("L"), tmp_path / "data/P03/grey.png")
    assert "grey.png: two stains cannot be told apart" in run(tmp_path, *words, *view, code=2).err
    grey.unlink()

    err = run(tmp_path, *words, *view).err
    assert "tiles of 32 px, at most 12 tiles a patient, tokens from layer 1, Macenko" in err
    assert "shrunk" not in err
    refusal = run(tmp_path, "run", "--study", "cohort", "--tile", 64, code=2).err
    assert "tile is 64, and was 32" in refusal
    for flag in ("--tile 64", "--max-tiles 12", "--layer 1", "--stain macenko"):
        assert flag in refusal.partition("Start a new study")[2]

    row = looked_and_predicted(tmp_path, "data")[0]
    assert Image.open(tmp_path / "maps/P00/001-0.png").size == (200, 100)
    assert max(int(region["right"]) for region in read_table(tmp_path / "maps/P00/regions.csv")) <= 96 + 8
    with model_server(MODEL, tmp_path) as url:
        records = request_for(sorted(tmp_path.glob(f"data/{row['patient_id']}/*")))
        body = {"dataframe_records": records, "params": {"attention": True}}
        (answer,) = requests.post(f"{url}/invocations", json=body, timeout=60).json()["predictions"]
    assert probabilities(answer) == pytest.approx(probabilities(row), abs=1e-6)
    weights = np.array([each["weights"] for each in answer["attention"]])
    assert (answer["attention"][0]["box"], weights.shape) == ([0, 0, 200, 104], (2, 13, 25))
    assert (weights[:, :, 12:].sum(), weights.sum(), answer["coverage"]) == (0, pytest.approx(1), 1)
    assert (weights > 0).sum() == 17 * 16  # Training took 12 tiles a patient, and the server reads them all.


def test_features_with_coordinates(tmp_path):
    rows = [(name, f"{name}.{slide}", label) for name, label in PATIENTS for slide in range(2)]
    for index, (_, slide, _) in enumerate(rows):
        write_h5(tmp_path / f"clam/h5_files/{slide}.h5", *features_of(*divmod(index, 2)))
    write_table(tmp_path / "clam/labels.csv", ["case_id", "slide_id", "label"], rows)
    (tmp_path / "quick.toml").write_text("[space]\nlearning_rate = 3e-3\nmax_epochs = 6")
    words = ["run", "--features", "clam", "--config", "quick.toml", *QUICK]
    assert "--tile is for pixels" in run(tmp_path, *words, "--tile", 224, code=2).err
    run(tmp_path, *words)
    assert Store(tmp_path).runs("trial")[0].data.params["model"] == "raa"

    looked = looked_and_predicted(tmp_path, "--features", "clam")
    assert [row["prediction"] for row in looked] == [row["label"] for row in looked]
    top = read_table(tmp_path / "maps/P01/regions.csv")[0]
    assert [int(top[edge]) for edge in ("left", "top", "right", "bottom")] == [1512, 2256, 2280, 3024]
    records = request_for(sorted(tmp_path.glob(f"clam/h5_files/{looked[0]['patient_id']}.*")))
    answer = loaded(tmp_path).predict(pd.DataFrame(records)).iloc[0]
    assert probabilities(answer) == pytest.approx(probabilities(looked[0]), abs=1e-6)

    values, coordinates = features_of(50)
    write_h5(tmp_path / "other/A.h5", values[:, :8], coordinates)
    write_table(tmp_path / "other/labels.csv", ["patient_id", "label"], [("A", "ill")])
    err = run(tmp_path, "evaluate", "--study", "cohort", "--features", "other", code=2).err
    assert "A.h5 has 8 features a tile, and the model takes 12" in err
    assert Store(tmp_path).runs("external") == []


def test_features_without_coordinates_turn_raa_off(tmp_path):
    (tmp_path / "bags").mkdir()
    for number, (name, _) in enumerate(PATIENTS):
        torch.save(torch.from_numpy(features_of(number)[0]), tmp_path / f"bags/{name}.pt")
    words = ["run", "--features", "bags", "--labels", "l.csv", "--max-epochs", 2, *QUICK]
    write_table(tmp_path / "l.csv", ["patient_id", "label"], PATIENTS)
    assert "needs the tiles' coordinates" in run(tmp_path, *words, "--model", "raa", code=2).err
    assert "region-affinity attention is off" in run(tmp_path, *words).err
    store = Store(tmp_path)
    assert "kernel_size" not in store.optuna_trials()[0].params
    assert json.loads(store.path(store.runs("study")[0], "study.json").read_text())["space"]["model"] == "vanilla"

    row = looked_and_predicted(tmp_path, "bags")[0]
    path = tmp_path / f"bags/{row['patient_id']}.pt"
    answer = loaded(tmp_path).predict(pd.DataFrame(request_for([path])), params={"attention": True}).iloc[0]
    assert probabilities(answer) == pytest.approx(probabilities(row), abs=1e-6)
    assert (answer["attention"][0]["box"], len(answer["attention"][0]["weights"])) == (None, len(torch.load(path)))

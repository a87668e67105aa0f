import base64
import json
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import requests
import torch
from PIL import Image
from safetensors.torch import load_file

from raamil.features.pretrained import load_encoder
from raamil.images.decoding import read_image
from raamil.nn.network import MILNetwork
from raamil.nn.settings import TrainingSettings
from tests.cohorts import AWKWARD, on_grid, picture, read_table, save
from tests.processes import environment, model_server, run

CLASSES = sorted(AWKWARD)
MODEL = "models:/raamil-cohort@champion"


def encoded(path):
    return base64.b64encode(path.read_bytes()).decode()


def post(url, *bags, **params):
    records = [{"patient_id": name, "images": images} for name, images in bags]
    return requests.post(f"{url}/invocations", json={"dataframe_records": records, "params": params}, timeout=60)


def probabilities(answer):
    return [float(answer[f"p_{name}"]) for name in CLASSES]


def mean_of_the_fold_checkpoints(store, encoder, paths):
    tokens = torch.stack([load_encoder(encoder).encode(read_image(path)) for path in paths])
    votes = []
    for fold in store.folds_of(store.champion().run_id):
        settings = TrainingSettings(kernel_size=int(fold.data.params["kernel_size"]))
        network = MILNetwork(settings, width=16, classes=3).eval()
        network.load_state_dict(load_file(store.path(fold, "model.safetensors")))
        votes.append(network(*on_grid(tokens, (4, 4), settings.kernel_size)).softmax(0).tolist())
    assert len(votes) == 5
    return np.mean(votes, axis=0)


@pytest.fixture
def cut_off(tmp_path, pytestconfig):
    """An environment in which neither the checkout nor the model hub's cache can be read."""
    checkout = tuple(f"{pytestconfig.rootpath}/{package}/" for package in ("raamil", "search"))
    (tmp_path / "guard").mkdir()
    (tmp_path / "guard/sitecustomize.py").write_text(
        "import sys\n"
        "def guard(event, arguments):\n"
        f"    if event == 'open' and str(arguments[0]).startswith({checkout}):\n"
        "        raise RuntimeError('the checkout is out of reach')\n"
        "sys.addaudithook(guard)\n"
    )
    variables = {"PYTHONPATH": str(tmp_path / "guard"), "HF_HOME": str(tmp_path / "none"), "HF_HUB_OFFLINE": "1"}
    assert subprocess.run(
        [sys.executable, "-c", "import raamil"], env=environment(**variables), cwd=tmp_path
    ).returncode
    return variables


def test_the_server(reference, tiny, cut_off, tmp_path, pytestconfig):
    paths = [save(picture(500 + n, n, (64, 40)), tmp_path / f"field-{n}.png") for n in range(6)]
    images = [encoded(path) for path in paths]
    with model_server(MODEL, reference.folder, **cut_off) as url:
        first, second = post(url, ("007", images[:3]), ("=NA", images[3:4]), attention=True).json()["predictions"]
        assert (first["patient_id"], second["patient_id"]) == ("007", "=NA")
        for answer, files in ((first, paths[:3]), (second, paths[3:4])):
            np.testing.assert_allclose(
                probabilities(answer), mean_of_the_fold_checkpoints(reference, tiny, files), atol=1e-4
            )
            assert answer["prediction"] == CLASSES[np.argmax(probabilities(answer))]
        assert [(each["image"], each["box"]) for each in first["attention"]] == [(n, [0, 0, 64, 40]) for n in range(3)]
        assert np.sum([each["weights"] for each in first["attention"]]) == pytest.approx(1)
        (as_uri,) = post(url, ("x", [f"data:image/png;base64,{images[3]}"])).json()["predictions"]
        assert (probabilities(as_uri), "attention" in as_uri) == (probabilities(second), False)

        bad = {
            "the bag has 0 images": [],
            "the bag has 513 images": [images[0][:8]] * 513,
            "image 1 is not base64": [images[0], "not base64!"],
            "image 1 cannot be read": [images[0], images[0][:400]],
            "image 0 is not": [str(paths[0])],
            "image 0 is not base64": [f"{url}/ping"],
        }
        for message, bag in bad.items():
            refused = post(url, ("fine", images[:1]), ("P9", bag))
            assert (refused.status_code, "Traceback" in refused.text) == (400, False)
            assert f'Patient "P9": {message}' in refused.json()["message"]

        def ask(count):
            return post(url, (str(count), images[:count])).json()

        with ThreadPoolExecutor(6) as pool:
            assert list(pool.map(ask, [*range(1, 7)] * 3)) == [ask(count) for count in range(1, 7)] * 3

        # The manual's two clients, as they are written there.
        manual = (pytestconfig.rootpath / "docs/serving.md").read_text().replace("http://127.0.0.1:5001", url)
        blocks = [block for block in re.findall(r"```(\w+)\n(.*?)```", manual, re.S) if "/invocations" in block[1]]
        assert [language for language, _ in blocks] == ["sh", "python"]
        for language, code in blocks:
            printed = subprocess.check_output(
                [{"sh": "sh", "python": sys.executable}[language], "-c", code], cwd=tmp_path
            )
            assert json.loads(printed)["predictions"][0]["prediction"] in CLASSES


def test_an_export_serves_with_no_store_and_holds_no_patient(reference, tiny, cut_off, tmp_path):
    out = tmp_path / "for a colleague/model"
    run(reference.folder, "export", "--study", "cohort", "--out", out)
    assert "not an empty folder" in run(reference.folder, "export", "--study", "cohort", "--out", out, code=2).err
    paths = sorted((reference.folder / "cohort/images/pat005").iterdir())
    files = [path for path in out.rglob("*") if path.is_file()]
    assert not [
        path for path in files if re.search(rb"pat0\d\d", path.read_bytes()) or path.suffix in (".csv", ".png", ".jpg")
    ]
    assert "cc0-1.0" in (out / "README.md").read_text()
    assert not re.search(r"raamil|\+", (out / "requirements.txt").read_text())

    with model_server(str(out), out.parent, **cut_off) as url:
        (answer,) = post(url, ("p", [encoded(path) for path in paths])).json()["predictions"]
    np.testing.assert_allclose(probabilities(answer), mean_of_the_fold_checkpoints(reference, tiny, paths), atol=1e-4)
    (tmp_path / "elsewhere").mkdir()
    run(tmp_path / "elsewhere", "predict", out, paths[0].parent, "--out", "p.csv")
    np.testing.assert_allclose(
        probabilities(read_table(tmp_path / "elsewhere/p.csv")[0]), probabilities(answer), atol=1e-4
    )


def test_predict_gives_the_looks_numbers_and_marks_training_patients(reference, tmp_path):
    run(reference.folder, "predict", MODEL, "cohort", "--out", tmp_path / "all.csv")
    rows = {row["patient_id"]: row for row in read_table(tmp_path / "all.csv")}
    assert {name: row["trained_on"] for name, row in rows.items()} == {
        name: str(row["split"] == "development") for name, row in reference.splits().items()
    }
    for scored in reference.table(reference.runs("holdout")[0], "predictions.csv"):
        assert rows[scored["patient_id"]]["label"] == scored["label"]
        assert probabilities(rows[scored["patient_id"]]) == pytest.approx(probabilities(scored), abs=1e-6)


def test_one_bad_patient_does_not_lose_the_others(reference, tmp_path):
    shutil.copytree(reference.folder / "cohort/images/pat000", tmp_path / "new/broken")
    (tmp_path / "new/broken/1.png").write_bytes(b"")
    save(picture(700, size=(90, 50)), tmp_path / "new/=cmd/a.png")
    (tmp_path / "new/empty").mkdir()
    words = ["predict", MODEL, tmp_path / "new", "--out", tmp_path / "p.csv", "--heatmaps", tmp_path / "maps"]
    err = run(reference.folder, *words, code=2).err
    assert "broken/1.png" in err
    assert '"empty" has no images' in err
    assert [(row["patient_id"], row["trained_on"]) for row in read_table(tmp_path / "p.csv")] == [("'=cmd", "False")]
    assert Image.open(tmp_path / "maps/%3Dcmd/001-a.png").size == (90, 50)
    for model in ("models:/raamil-other@champion", "models:/raamil-cohort/9", "raamil-cohort"):
        assert model in run(reference.folder, "predict", model, tmp_path / "new", code=2).err
    assert (
        "is not replaced" in run(reference.folder, "predict", MODEL, "cohort", "--out", "cohort/labels.csv", code=2).err
    )

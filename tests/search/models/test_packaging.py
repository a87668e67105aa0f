import base64
import io
import json
import os
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import pytest
import requests
import safetensors.torch
import tifffile
import torch
from packaging.requirements import Requirement

from raamil import Ensemble
from raamil.errors import MachineError
from raamil.features.pretrained import load_encoder
from raamil.features.tokeniser import Tokeniser
from raamil.features.view import View
from raamil.nn.network import MILNetwork
from raamil.nn.settings import TrainingSettings
from raamil.outcomes.classes import Classes
from search.models.packaging import prove_model, write_model
from tests.cohorts import picture
from tests.processes import environment, model_server

ASK_BESIDE_ANOTHER_RAAMIL = """
import json, sys
import raamil
import mlflow.pyfunc, pandas
answer = mlflow.pyfunc.load_model(sys.argv[1]).predict(pandas.DataFrame(json.load(sys.stdin)))
print(raamil.__version__, answer["p_A"][0])
"""


def untrained(tiny, seed):
    torch.manual_seed(seed)
    networks = [MILNetwork(TrainingSettings(), width=16, classes=3) for _ in range(2)]
    checkpoints = [safetensors.torch.save(network.state_dict()) for network in networks]
    return Ensemble(Tokeniser(load_encoder(tiny), View()), TrainingSettings(), Classes(("A", "B", "C")), checkpoints)


@pytest.fixture(scope="module")
def model(shared, tiny):
    """Written from a working folder that is a uv project."""

    def build(folder):
        (folder / "uv.lock").write_text("version = 1")
        (folder / "pyproject.toml").write_text('[project]\nname = "private"')
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(folder)
            write_model(untrained(tiny, 0), folder / "model", {})

    return shared("packaged", build) / "model"


@pytest.fixture(scope="module")
def patient(tiny):
    """A request, and its answer's ``p_A``. The planar 48-bit TIFF needs packages that are imported late."""
    png, tiff = io.BytesIO(), io.BytesIO()
    picture(0).save(png, "PNG")
    planes = np.asarray(picture(1), np.uint16).transpose(2, 0, 1) * 257
    tifffile.imwrite(tiff, planes, photometric="rgb", planarconfig="separate", compression="lzw")
    images = [base64.b64encode(file.getvalue()).decode() for file in (png, tiff)]
    return [{"patient_id": "p", "images": images}], untrained(tiny, 0).predict([png, tiff]).probabilities["A"]


def with_dependencies(lines):
    """The installed distributions that pip would take for these requirements."""
    seen, unread = set(), [Requirement(line) for line in lines]
    while unread:
        wanted = unread.pop()
        for extra in ("", *wanted.extras):
            if (wanted.name, extra) not in seen:
                seen.add((wanted.name, extra))
                needs = map(Requirement, distribution(wanted.name).requires or [])
                unread += [need for need in needs if need.marker is None or need.marker.evaluate({"extra": extra})]
    return [distribution(name) for name, _ in seen]


def environment_of(requirements, folder):
    """A virtual environment with links to those distributions alone. Gives the folder of its programs."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    for found in with_dependencies(requirements.read_text().split()):
        for name in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
            if not (packages / name).exists():
                (packages / name).symlink_to(found.locate_file(name))
    for name in ("mlflow", "uvicorn"):
        (folder / "bin" / name).write_text(f'#!/bin/sh\nexec "{folder}/bin/python" -m {name} "$@"')
        (folder / "bin" / name).chmod(0o755)
    return folder / "bin"


def test_a_model_holds_nothing_of_the_working_folder(model):
    assert [path.name for path in model.rglob("*") if path.name in ("uv.lock", "pyproject.toml")] == []


def test_a_model_answers_in_a_process_that_has_imported_another_raamil(model, patient, tmp_path):
    (tmp_path / "raamil.py").write_text("__version__ = '9.0'")
    words = [sys.executable, "-c", ASK_BESIDE_ANOTHER_RAAMIL, model]
    printed = subprocess.check_output(words, input=json.dumps(patient[0]), text=True, cwd=tmp_path, env=environment())
    version, probability = printed.split()
    assert (version, float(probability)) == ("9.0", pytest.approx(patient[1], abs=1e-6))


def test_a_model_is_served_from_its_requirements_alone(model, patient, tmp_path):
    programs = environment_of(model / "requirements.txt", tmp_path / "venv")
    variables = {"PATH": f"{programs}{os.pathsep}{os.defpath}", "PYTHONPATH": ""}
    for absent in ("raamil", "optuna"):
        assert subprocess.run(["python", "-c", f"import {absent}"], cwd=tmp_path, env=variables).returncode == 1
    with model_server(str(model), tmp_path, **variables) as url:
        reply = requests.post(f"{url}/invocations", json={"dataframe_records": patient[0]}, timeout=60)
    assert reply.ok, reply.text
    assert reply.json()["predictions"][0]["p_A"] == pytest.approx(patient[1], abs=1e-6)


def test_proving_hides_the_gpus_bears_windows_line_ends_and_catches_a_wrong_answer(
    model, tiny, tmp_path, monkeypatch, fresh
):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, pathlib, sys\n"
        "sys.stdout.reconfigure(newline='\\r\\n')\n"
        "pathlib.Path(__file__).with_name('gpus').write_text(os.environ['CUDA_VISIBLE_DEVICES'])\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    with pytest.raises(MachineError, match="the new model gave"):
        prove_model(model, untrained(tiny, 1))
    assert (tmp_path / "gpus").read_text() == "-1"

"""Writing an ensemble as a self-contained MLflow model, and proving it in a fresh process."""

import base64
import io
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow.pyfunc
import numpy as np
import pandas as pd
import torch
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import AnyType, Array, DataType
from PIL import Image

from raamil.ensemble import Ensemble
from raamil.errors import MachineError
from raamil.features.foreign import ForeignEncoder
from search.models.shipped_code import ENTRY_FILE, copy_library, requirements, write_entry_file

_COLUMN_TYPES = {str: "string", float: "double", bool: "boolean"}

_HAEMATOXYLIN_AND_EOSIN = [(0.65, 0.70, 0.29), (0.07, 0.99, 0.11)]
"""Optical densities, which give the example two stains for a model that normalises them."""

_TRY_MODEL = """
import gc, os, sys, threading
gc.disable()  # Collecting takes a third of the imports' time.
model, request, reply = sys.argv[1:]
threading.Thread(target=lambda: (os.read(0, 1), os._exit(1)), daemon=True).start()  # Ends with its parent.
sys.modules.update(raamil=None, search=None)  # The model must bring its own code.
import json, pathlib, mlflow.pyfunc, pandas
patients = pandas.DataFrame(json.loads(pathlib.Path(request).read_bytes()))
mlflow.pyfunc.load_model(model).predict(patients).to_json(reply, orient="records")
os._exit(0)
"""


def _example_file(ensemble: Ensemble) -> bytes:
    """An image or a feature file from a formula, so that the model holds nothing of anyone's."""
    buffer = io.BytesIO()
    if isinstance(ensemble.encoder, ForeignEncoder):
        features = torch.arange(3 * ensemble.encoder.width).view(3, -1).sin()
        torch.save({"features": features, "coords": torch.tensor([[0, 0], [256, 0], [0, 256]])}, buffer)
    else:
        disc, ramp = Image.radial_gradient("L").resize((48, 48)), Image.linear_gradient("L").resize((48, 48))
        stains = np.dstack([255 - np.asarray(disc), np.asarray(ramp)]) / 255 @ _HAEMATOXYLIN_AND_EOSIN
        Image.fromarray((240 * np.exp(-stains)).astype(np.uint8)).save(buffer, "PNG")
    return buffer.getvalue()


def _example(ensemble: Ensemble) -> list[dict[str, object]]:
    return [{"patient_id": "synthetic-example", "images": [base64.b64encode(_example_file(ensemble)).decode()]}]


def _signature(ensemble: Ensemble) -> ModelSignature:
    return ModelSignature(
        inputs=Schema([ColSpec("string", "patient_id"), ColSpec(Array(DataType.string), "images")]),
        outputs=Schema(
            [
                ColSpec("string", "patient_id"),
                ColSpec("string", "prediction"),
                ColSpec("double", "agreement"),
                *(ColSpec("double", f"p_{name}") for name in ensemble.classes),
                *(ColSpec(_COLUMN_TYPES[kind], name) for name, kind in ensemble.decision_columns.items()),
                ColSpec(AnyType(), "attention", required=False),
            ]
        ),
        params=ParamSchema([ParamSpec("attention", "boolean", False)]),
    )


def write_model(ensemble: Ensemble, folder: Path, metadata: Mapping[str, object]) -> None:
    with TemporaryDirectory(prefix="raamil-") as scratch:
        library = copy_library(Path(scratch))
        entry = shutil.copyfile(ENTRY_FILE, Path(scratch) / ENTRY_FILE.name)
        weights = Path(scratch) / "ensemble"
        ensemble.save(weights)
        mlflow.pyfunc.save_model(
            str(folder),
            python_model=str(entry),
            code_paths=[str(library)],
            artifacts={"ensemble": str(weights)},
            signature=_signature(ensemble),
            input_example=pd.DataFrame(_example(ensemble)),
            pip_requirements=requirements(),
            metadata=dict(metadata),
            uv_project_path=scratch,  # Else MLflow copies the current folder's uv.lock and pyproject.toml.
        )
    # Only now: MLflow runs the file while saving, and this process should not import a copy that is about to go.
    write_entry_file(folder, library.name)


def prove_model(folder: Path, ensemble: Ensemble) -> None:
    """A new process, with no model hub and no raamil, must load the folder and give the ensemble's answer."""
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "MLFLOW_TRACKING_URI": "sqlite:///:memory:"}
    if ensemble.encoder.device.type != "cuda":
        environment["CUDA_VISIBLE_DEVICES"] = "-1"  # A served model takes a GPU if it sees one.
    with TemporaryDirectory(prefix="raamil-") as scratch:
        request, reply, log = (Path(scratch) / name for name in ("request.json", "reply.json", "log"))
        request.write_text(json.dumps(_example(ensemble)))
        command = [sys.executable, "-P", "-c", _TRY_MODEL, str(folder), str(request), str(reply)]
        with (
            log.open("wb") as output,
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, stderr=output, env=environment) as child,
        ):
            expected = ensemble.predict([io.BytesIO(_example_file(ensemble))]).probabilities
            code = child.wait()
        if code != 0:
            printed = log.read_text(errors="replace")[-1500:]
            raise MachineError(f"The new model failed in a fresh process, with exit code {code}:\n{printed}")
        (answer,) = json.loads(reply.read_bytes())
    answered = {name: answer[f"p_{name}"] for name in expected}
    if not np.allclose(np.array(list(answered.values()), float), list(expected.values()), rtol=0, atol=1e-3):
        raise MachineError(f"In a fresh process the new model gave {answered} for {expected}.")

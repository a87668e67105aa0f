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
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import AnyType, Array, DataType

from raamil.ensemble import Ensemble
from raamil.errors import MachineError
from search.models.shipped_code import ENTRY_FILE, copy_library, requirements, write_entry_file
from search.own_process import ONE_THREAD, RARELY

_COLUMN_TYPES = {str: "string", float: "double", bool: "boolean"}

_TRY_MODEL = f"""
import gc, os, sys, threading
gc.set_threshold({RARELY})
model, request, reply = sys.argv[1:]
threading.Thread(target=lambda: (os.read(0, 1), os._exit(1)), daemon=True).start()  # Ends with its parent.
sys.modules.update(raamil=None, search=None)  # The model must bring its own code.
import json, pathlib, mlflow.pyfunc, pandas
patients = pandas.DataFrame(json.loads(pathlib.Path(request).read_bytes()))
mlflow.pyfunc.load_model(model, suppress_warnings=True).predict(patients).to_json(reply, orient="records")
os._exit(0)
"""


def _example(ensemble: Ensemble) -> list[dict[str, object]]:
    images = [base64.b64encode(ensemble.encoder.example_file()).decode()]
    return [{"patient_id": "synthetic-example", "images": images, **dict.fromkeys(ensemble.covariates.names, "")}]


def _signature(ensemble: Ensemble) -> ModelSignature:
    return ModelSignature(
        inputs=Schema(
            [
                ColSpec("string", "patient_id"),
                ColSpec(Array(DataType.string), "images"),
                *(ColSpec(AnyType(), name, required=False) for name in ensemble.covariates.names),
            ]
        ),
        outputs=Schema(
            [
                ColSpec("string", "patient_id"),
                *(ColSpec(_COLUMN_TYPES[kind], name) for name, kind in ensemble.column_types.items()),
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
            pip_requirements=requirements(ensemble.settings.own_model.source if ensemble.settings.own_model else ""),
            metadata=dict(metadata),
            uv_project_path=scratch,  # Else MLflow copies the current folder's uv.lock and pyproject.toml.
        )
    # Only now: MLflow runs the file while saving, and this process should not import a copy that is about to go.
    write_entry_file(folder, library.name)


def prove_model(folder: Path, ensemble: Ensemble) -> None:
    """A new process, with no model hub and no raamil, must load the folder and give the ensemble's answer."""
    patients = _example(ensemble)
    expected = ensemble.predict([io.BytesIO(ensemble.encoder.example_file())], patients[0]).output
    (answer,) = _ask_a_fresh_process(folder, patients, on_gpu=ensemble.encoder.device.type == "cuda")
    answered = np.array([answer[name] for name in ensemble.outcome.output_names], float)
    if not np.allclose(answered, expected, rtol=1e-5, atol=1e-3):
        raise MachineError(f"In a fresh process the new model gave {answered} for {expected}.")


def _ask_a_fresh_process(folder: Path, patients: list[dict[str, object]], on_gpu: bool) -> list[dict[str, object]]:
    environment = os.environ | ONE_THREAD | {"HF_HUB_OFFLINE": "1", "MLFLOW_TRACKING_URI": "sqlite:///:memory:"}
    if not on_gpu:
        environment["CUDA_VISIBLE_DEVICES"] = "-1"  # A served model takes a GPU if it sees one.
    with TemporaryDirectory(prefix="raamil-") as scratch:
        request, reply, log = (Path(scratch) / name for name in ("request.json", "reply.json", "log"))
        request.write_text(json.dumps(patients))
        command = [sys.executable, "-P", "-c", _TRY_MODEL, str(folder), str(request), str(reply)]
        with (
            log.open("wb") as output,
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, stderr=output, env=environment) as child,
        ):
            code = child.wait()
        if code != 0:
            printed = log.read_text(errors="replace")[-1500:]
            raise MachineError(f"The new model failed in a fresh process, with exit code {code}:\n{printed}")
        return json.loads(reply.read_bytes())

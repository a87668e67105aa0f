"""Writing an ensemble as a self-contained MLflow model, and proving it in a fresh process."""

import base64
import io
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import mlflow.pyfunc
import numpy as np
import pandas as pd
import torch
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import AnyType, Array, DataType
from PIL import Image

import raamil
from raamil.ensemble import Ensemble
from raamil.errors import MachineError
from raamil.features.foreign import ForeignEncoder

_SERVED_WITH = ("mlflow", "torch", "torchvision", "timm", "safetensors", "numpy", "pandas", "pillow")

_HAEMATOXYLIN_AND_EOSIN = [(0.65, 0.70, 0.29), (0.07, 0.99, 0.11)]
"""Optical densities, which give the example two stains for a model that normalises them."""

_TRY_MODEL = """
import json, os, sys, threading
request = json.loads(sys.stdin.readline())
threading.Thread(target=lambda: (os.read(0, 1), os._exit(1)), daemon=True).start()  # Ends with its parent.
import mlflow.pyfunc, pandas
model = mlflow.pyfunc.load_model(sys.argv[1])
answer = model.predict(pandas.DataFrame(request)).iloc[0].to_dict()
print(json.dumps({"code": sys.modules["raamil"].__file__, "answer": answer}), flush=True)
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
        stains = np.dstack([255 - np.asarray(disc), ramp]) / 255 @ _HAEMATOXYLIN_AND_EOSIN
        Image.fromarray((240 * np.exp(-stains)).astype(np.uint8)).save(buffer, "PNG")
    return buffer.getvalue()


def _example(ensemble: Ensemble) -> list[dict[str, object]]:
    return [{"patient_id": "synthetic-example", "images": [base64.b64encode(_example_file(ensemble)).decode()]}]


def write_model(ensemble: Ensemble, folder: Path, metadata: Mapping[str, object]) -> None:
    signature = ModelSignature(
        inputs=Schema([ColSpec("string", "patient_id"), ColSpec(Array(DataType.string), "images")]),
        outputs=Schema(
            [
                ColSpec("string", "patient_id"),
                ColSpec("string", "prediction"),
                ColSpec("double", "agreement"),
                *(ColSpec("double", f"p_{name}") for name in ensemble.classes),
                ColSpec(AnyType(), "attention", required=False),
            ]
        ),
        params=ParamSchema([ParamSpec("attention", "boolean", False)]),
    )
    with TemporaryDirectory(prefix="raamil-") as scratch:
        code, weights = Path(scratch) / "raamil", Path(scratch) / "ensemble"
        shutil.copytree(Path(raamil.__file__).parent, code, ignore=shutil.ignore_patterns("__pycache__"))
        entry = shutil.copy(Path(__file__).with_name("served_model.py"), scratch)
        ensemble.save(weights)
        mlflow.pyfunc.save_model(
            str(folder),
            python_model=entry,
            code_paths=[str(code)],
            artifacts={"ensemble": str(weights)},
            signature=signature,
            input_example=pd.DataFrame(_example(ensemble)),
            # No index has a build such as 2.9.1+cpu under that name.
            pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in _SERVED_WITH],
            metadata=dict(metadata),
        )


def prove_model(folder: Path, ensemble: Ensemble) -> None:
    """A new process, with no model hub, must load the folder's own code and give the ensemble's answer."""
    command = [sys.executable, "-P", "-c", _TRY_MODEL, str(folder)]
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "MLFLOW_TRACKING_URI": "sqlite:///:memory:"}
    with (
        TemporaryFile() as log,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, env=environment) as trial,
    ):
        assert trial.stdin is not None
        assert trial.stdout is not None
        trial.stdin.write(json.dumps(_example(ensemble)).encode() + b"\n")
        trial.stdin.flush()
        expected = ensemble.predict([io.BytesIO(_example_file(ensemble))]).probabilities
        try:
            output = trial.stdout.read()
        finally:
            trial.stdin.close()
        log.seek(0)
        if not output.endswith(b"}\n"):
            raise MachineError(
                f"The new model failed in a fresh process:\n{log.read().decode(errors='replace')[-1500:]}"
            )
    reply = json.loads(output.splitlines()[-1])
    answered = [reply["answer"][f"p_{name}"] for name in expected]
    own_code = Path(reply["code"]).resolve().is_relative_to(folder.resolve())
    if not (own_code and np.allclose(answered, list(expected.values()), rtol=0, atol=1e-3)):
        raise MachineError(
            f"In a fresh process the new model used {reply['code']}, and gave {answered} for {expected}."
        )

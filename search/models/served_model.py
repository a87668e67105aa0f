"""The registered model's entry file: MLflow runs it, beside a copy of ``raamil``, to load the model.

A request carries the images themselves. Nothing in it is ever taken for a path or a URL.
"""

import base64
import io
import re
from typing import Any

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel, PythonModelContext

from raamil.devices import choose_device
from raamil.ensemble import Ensemble
from raamil.errors import InputError
from raamil.images.evidence import Evidence
from raamil.members import SEARCHED

MAX_IMAGES = 512
MAX_IMAGE_BYTES = 64 * 2**20


class ServedEnsemble(PythonModel):
    # MLflow would take the hints on ``predict`` for a second signature, and warn that it cannot use them.
    _skip_type_hint_validation = True

    def load_context(self, context: PythonModelContext) -> None:
        self._ensemble = Ensemble.load(context.artifacts["ensemble"], choose_device("auto"))

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        """One record a patient, answered in the same order."""
        attention = bool((params or {}).get("attention"))
        answers = []
        for record in model_input.to_dict("records"):
            patient = record["patient_id"]
            try:
                answers.append(self._answer(patient, record.get("images"), record, attention))
            except InputError as error:
                raise MlflowException.invalid_parameter_value(f'Patient "{patient}": {error}') from None
        return pd.DataFrame(answers)

    def _answer(self, patient: object, images: Any, fields: Any, attention: bool) -> dict[str, Any]:
        if not isinstance(patient, str):
            raise InputError("patient_id must be text. Put it in quotes, so that 007 stays 007.")
        if images is None or not 1 <= len(images) <= MAX_IMAGES:
            count = 0 if images is None else len(images)
            raise InputError(f"the bag has {count} images. Send 1 to {MAX_IMAGES}; raamil predict takes more.")
        files = [io.BytesIO(_decoded(text, f"image {index}")) for index, text in enumerate(images)]
        result = self._ensemble.predict(files, fields)
        answer: dict[str, Any] = {"patient_id": patient, **result.columns}
        if attention:
            others = {name: maps for name, maps in result.evidence.items() if name != SEARCHED}
            answer["attention"] = [
                {"image": n, **_grid(each)} | {name: _grid(maps[n]) for name, maps in others.items()}
                for n, each in enumerate(result.evidence[SEARCHED])
            ]
        return answer


def _grid(evidence: Evidence) -> dict[str, Any]:
    weights, box = evidence.on_grid()
    return {"box": box and list(box), "weights": np.nan_to_num(weights).tolist()}


def _decoded(text: str, name: str) -> bytes:
    payload = "".join(re.sub(r"^\s*data:[^,]{0,200};base64,", "", str(text)).split())
    if len(payload) * 3 // 4 > MAX_IMAGE_BYTES:
        raise InputError(f"{name} is over {MAX_IMAGE_BYTES // 2**20} MiB. Compress it, or use raamil predict.")
    try:
        return base64.b64decode(payload + "=" * (-len(payload) % 4), altchars=b"-_", validate=True)
    except ValueError:
        raise InputError(f"{name} is not base64. Send the file's bytes as base64, or as a data URI.") from None


set_model(ServedEnsemble())

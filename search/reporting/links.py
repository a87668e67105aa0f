"""The links and commands that take a user from a finished study to the UI and the server."""

import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote, urlencode

from mlflow.entities import Run

from search.models.registry import model_uri
from search.study.stored import StoredStudy

LOCAL_UI = "http://127.0.0.1:5000"


def ui(study: StoredStudy) -> str:
    uri = study.tracker.uri
    return re.sub(r"://\S*@", "://", uri).rstrip("/") if uri.startswith("http") else LOCAL_UI


def _page(study: StoredStudy, path: str, **query: str) -> str:
    # Without the workflow type, a new browser opens on MLflow's empty GenAI page.
    # It goes last, since the comparison page finds its runs only as the first parameter.
    return f"{ui(study)}/#/{path}?{urlencode({**query, 'workflowType': 'machine_learning'}, quote_via=quote)}"


def run_link(study: StoredStudy, run: Run, tab: str = "") -> str:
    return _page(study, f"experiments/{study.experiment}/runs/{run.info.run_id}{tab}")


def trials_link(study: StoredStudy) -> str:
    return _page(
        study,
        f"experiments/{study.experiment}/runs",
        searchFilter="tags.level = 'trial'",
        orderByKey="metrics.`cv_weighted_f1`",
        orderByAsc="false",
    )


def compare_link(study: StoredStudy, runs: Sequence[Run]) -> str:
    ids = json.dumps([run.info.run_id for run in runs], separators=(",", ":"))
    return _page(study, "compare-runs", runs=ids, experiments=json.dumps([study.experiment]))


def commands(study: StoredStudy) -> dict[str, str]:
    """Shell commands to run in the working folder, by what they are for."""
    found, quiet = {}, "MLFLOW_DISABLE_TELEMETRY=true"
    folder = study.tracker.location.folder
    scripts = Path(sys.executable).parent
    if shutil.which("mlflow") != str(scripts / "mlflow") and (scripts / "activate").exists():
        activate = min(str(scripts / "activate"), os.path.relpath(scripts / "activate", folder), key=len)
        found["First, in each new terminal"] = f". {shlex.quote(activate)}"
    if not study.tracker.uri.startswith("http"):
        elsewhere = study.tracker.database != folder / "mlflow.db"
        store = ' --backend-store-uri "$MLFLOW_TRACKING_URI"' * elsewhere
        found["Open the UI"] = f"{quiet} MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false mlflow ui --workers 1{store}"
    model = shlex.quote(model_uri(study.plan.name))
    found["Serve the model"] = f"{quiet} mlflow models serve -m {model} --env-manager local -p 5001"
    return found

"""Copying a champion to a folder of its own."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from raamil.errors import InputError
from search.models.registry import model_uri, require_champion
from search.study.options import ExportOptions
from search.study.stored import StoredStudy

_USAGE = "pip install -r requirements.txt\n    mlflow models serve -m . --env-manager local -p 5001"


def export_model(study: StoredStudy, options: ExportOptions) -> Path:
    out = options.out.resolve()
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{options.out} is not an empty folder, and nothing is overwritten. Give another --out.")
    champion = require_champion(study)
    uri = model_uri(study.plan.name, champion.version)
    out.parent.mkdir(parents=True, exist_ok=True)
    with study.tracker.downloaded(uri) as model, TemporaryDirectory(dir=out.parent) as scratch:
        draft = Path(shutil.copytree(model, Path(scratch) / "model"))
        (draft / "README.md").write_text(f"{champion.description}\n\nTo serve it:\n\n    {_USAGE}\n", "utf-8")
        draft.chmod(0o755)
        if out.exists():  # It may be a mount point or someone's current folder, so it stays.
            shutil.copytree(draft, out, dirs_exist_ok=True)
        else:
            draft.rename(out)
    return options.out

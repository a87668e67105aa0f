"""Copying a champion to a folder of its own."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from search.models.registry import describe_champion, model_uri
from search.reporting.findings import gather
from search.reporting.model_card import model_card
from search.study.options import ExportOptions
from search.study.stored import StoredStudy
from search.workflows.write_report import require_empty


def export_model(study: StoredStudy, options: ExportOptions) -> Path:
    out = options.out.resolve()
    require_empty(options.out, "--out")
    findings = gather(study)
    champion, card = findings.champion, model_card(findings)
    describe_champion(study, champion, card)  # An earlier release's version has an older card.
    uri = model_uri(study.plan.name, champion.version)
    out.parent.mkdir(parents=True, exist_ok=True)
    with study.tracker.downloaded(uri) as model, TemporaryDirectory(dir=out.parent) as scratch:
        draft = Path(shutil.copytree(model, Path(scratch) / "model"))
        (draft / "README.md").write_text(card, "utf-8")
        draft.chmod(0o755)
        if out.exists():  # It may be a mount point or someone's current folder, so it stays.
            shutil.copytree(draft, out, dirs_exist_ok=True)
        else:
            draft.rename(out)
    return options.out

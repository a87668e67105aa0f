"""Writing out what a study has stored: its report, built again, and its champion, in a folder of its own."""

import shutil
from pathlib import Path

from raamil.errors import InputError
from raamil.files import file_name
from search import console
from search.models.registry import describe_champion, model_uri
from search.reporting.documents import MEASURED, bundle_files, measured_file, model_card
from search.reporting.page import build_report, store_report
from search.reporting.study_results import gather
from search.study.stored import StoredStudy


def write_report(study: StoredStudy, out: Path | None, bundle: Path | None) -> Path:
    location = study.tracker.location
    out = out or location.folder / f"report-{file_name(study.plan.name)}.html"
    writer = location.writer()
    place = writer.check_file("--out", out)
    if bundle and writer.check_folder("--bundle", bundle) == place:
        raise InputError(f"--out and --bundle are both {out}. Give each a name of its own.")
    results = gather(study)
    page, exhibits = build_report(results)
    if bundle:
        writer.files("--bundle", bundle, bundle_files(results, exhibits))
        console.say(f"Wrote the figures, the tables and the methods to {bundle}.")
    writer.file("--out", out, page)
    store_report(results, page, exhibits)
    return out


def export_model(study: StoredStudy, out: Path) -> Path:
    writer = study.tracker.location.writer()
    writer.check_folder("--out", out)
    results = gather(study)
    champion = results.champion
    card = model_card(results)
    describe_champion(study, champion, card)  # An earlier release's version has an older card.

    def fill(draft: Path) -> None:
        """It holds nothing of any patient's and is made to be handed on, so only the umask limits who may read it."""
        draft.mkdir()
        with study.tracker.downloaded(model_uri(study.plan.name, champion.version)) as model:
            for file in (path for path in model.rglob("*") if path.is_file()):
                (copy := draft / file.relative_to(model)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)
        (draft / "README.md").write_text(card, "utf-8")
        (draft / MEASURED).write_bytes(measured_file(results))

    writer.folder("--out", out, fill)
    return out

"""Building a study's report again from what is stored."""

from pathlib import Path

from raamil.errors import InputError
from raamil.files import file_name
from search import console
from search.reporting.bundle import bundle_files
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
    report = build_report(results)
    if bundle:
        writer.files("--bundle", bundle, bundle_files(results, report.exhibits))
        console.say(f"Wrote the figures, the tables and the methods to {bundle}.")
    writer.file("--out", out, report.page)
    store_report(results, report)
    return out

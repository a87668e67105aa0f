"""Building a study's report again from what is stored."""

from pathlib import Path

from raamil.errors import InputError
from raamil.files import write_atomically
from search import console
from search.reporting.bundle import bundle_files
from search.reporting.findings import gather
from search.reporting.page import build_report, store_report
from search.stores.locations import file_name
from search.study.options import ReportOptions
from search.study.stored import StoredStudy


def write_report(study: StoredStudy, options: ReportOptions) -> Path:
    if options.bundle:
        require_empty(options.bundle, "--bundle")
    findings = gather(study)
    report = build_report(findings)
    out = options.out or study.tracker.location.folder / f"report-{file_name(study.plan.name)}.html"
    write_atomically(out, report.page)
    if options.bundle:
        for name, content in bundle_files(findings, report).items():
            write_atomically(options.bundle / name, content)
        console.say(f"Wrote the figures, the tables and the methods to {options.bundle}.")
    store_report(findings, report)
    return out


def require_empty(folder: Path, flag: str) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder, and nothing is overwritten. Give another {flag}.")

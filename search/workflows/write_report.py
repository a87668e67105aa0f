"""Building a study's report again from what is stored."""

from pathlib import Path

from raamil.files import write_atomically
from search.reporting.findings import gather
from search.reporting.page import report_files
from search.stores.locations import file_name
from search.study.options import ReportOptions
from search.study.stored import StoredStudy


def write_report(study: StoredStudy, options: ReportOptions) -> Path:
    files = report_files(gather(study))
    out = options.out or study.tracker.location.folder / f"report-{file_name(study.plan.name)}.html"
    write_atomically(out, files["report.html"])
    study.tracker.put(study.run, files)
    return out

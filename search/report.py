"""Build a study's report again from what is stored, with no training and no new look."""

from pathlib import Path

from search.cli import commands

__all__: list[str] = []


def main() -> None:
    parser = commands.Parser("report", __doc__)
    parser.add_argument("--study", required=True, metavar="NAME")
    parser.add_argument("--out", type=commands.path, metavar="FILE.html", help="default: report-NAME.html")
    flags = parser.parse_args()
    commands.check_output(flags.out)

    from raamil.files import write_atomically
    from search.reporting.findings import gather
    from search.reporting.page import report_files
    from search.stores.locations import file_name
    from search.study.stored import open_study

    study = open_study(flags.study)
    files = report_files(gather(study))
    out = flags.out or Path(f"report-{file_name(flags.study)}.html")
    write_atomically(out, files["report.html"])
    study.tracker.put(study.run, files)
    print(out)


if __name__ == "__main__":
    commands.run_command(main)

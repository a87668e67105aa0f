"""Build a study's report again from what is stored, with no training and no new look."""

from pathlib import Path

from search import cli

__all__: list[str] = []


def main() -> None:
    parser = cli.Parser("report", __doc__)
    parser.add_argument("--study", required=True, metavar="NAME")
    parser.add_argument("--out", type=cli.path, metavar="FILE.html", help="default: report-NAME.html")
    flags = parser.parse_args()
    cli.check_output(flags.out)

    from raamil.files import write_atomically
    from search.reporting.findings import gather
    from search.reporting.page import report_files
    from search.study import open_study
    from search.workspace import file_name

    study = open_study(flags.study)
    files = report_files(gather(study))
    out = flags.out or Path(f"report-{file_name(flags.study)}.html")
    write_atomically(out, files["report.html"])
    study.tracker.put(study.run, files)
    print(out)


if __name__ == "__main__":
    cli.run_command(main)

"""Build a study's report again from what is stored, with no training and no new look."""

from search.cli.exit_codes import run_command
from search.cli.flags import Parser
from search.study.options import ReportOptions
from search.workflows.workspace import Workspace


def main(words: list[str] | None = None) -> None:
    keywords = Parser("report", __doc__, ReportOptions, words).keywords()
    workspace = Workspace()
    out = workspace.study(keywords.pop("study")).report(**keywords)
    print(out.relative_to(workspace.folder) if keywords["out"] is None else out)


if __name__ == "__main__":
    run_command(main)

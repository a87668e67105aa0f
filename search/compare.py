"""Compare studies on their common development patients, with paired intervals. No hold-out is opened."""

from search.cli.exit_codes import run_command
from search.cli.flags import Parser
from search.study.options import CompareOptions
from search.workflows.workspace import Workspace


def main(words: list[str] | None = None) -> None:
    keywords = Parser("compare", __doc__, CompareOptions, words).keywords()
    print(Workspace().compare(*keywords["studies"]).summary)


if __name__ == "__main__":
    run_command(main)

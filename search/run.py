"""Search RAA-MIL's settings on a cohort, register the best trial's ensemble, and evaluate it once.
The same command again resumes. With no --data it runs on a synthetic demo cohort."""

from search.cli.exit_codes import run_command
from search.cli.flags import Parser
from search.study.options import RunOptions
from search.workflows.workspace import Workspace


def main(words: list[str] | None = None) -> None:
    keywords = Parser("run", __doc__, RunOptions, words).keywords()
    print(Workspace().run(**keywords).summary)


if __name__ == "__main__":
    run_command(main)

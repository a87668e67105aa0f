"""Score a study's champion on its hold-out, or on an external cohort.
Each such scoring is a look: it is numbered and recorded, so that a repeat cannot pass for a fresh test."""

from search.cli.exit_codes import run_command
from search.cli.flags import Parser
from search.study.options import EvaluateOptions
from search.workflows.workspace import Workspace


def main(words: list[str] | None = None) -> None:
    keywords = Parser("evaluate", __doc__, EvaluateOptions, words).keywords()
    study = Workspace().study(keywords.pop("study"))
    study.evaluate(**keywords)
    print(study.summary)


if __name__ == "__main__":
    run_command(main)

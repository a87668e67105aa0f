"""Copy a study's champion to a folder that serves without the tracking store. It holds no patient's data."""

import shlex

from search.cli.exit_codes import run_command
from search.cli.flags import Parser
from search.study.options import ExportOptions
from search.workflows.workspace import Workspace


def main(words: list[str] | None = None) -> None:
    keywords = Parser("export", __doc__, ExportOptions, words).keywords()
    study = Workspace().study(keywords.pop("study"))
    out = study.export(**keywords)
    print(f"Exported version {study.version} to {out}. To serve it:")
    print(f"  mlflow models serve -m {shlex.quote(str(out))} --env-manager local -p 5001")


if __name__ == "__main__":
    run_command(main)

"""Audit a cohort without loading an encoder, and list every problem at once."""

import json

from search.cli.exit_codes import run_command
from search.cli.flags import Parser
from search.study.options import CheckOptions
from search.workflows.workspace import Workspace


def main(words: list[str] | None = None) -> int:
    parser = Parser("check", __doc__, CheckOptions, words)
    parser.add_argument("--json", action="store_true", help="print the patients, errors and warnings as JSON")
    keywords = parser.keywords()
    as_json = keywords.pop("json")
    audit = Workspace().check(**keywords)
    if as_json:
        patients = json.loads(audit.patients.to_json(orient="records"))  # A missing fold becomes null.
        print(json.dumps({"patients": patients, "errors": audit.errors, "warnings": audit.warnings}, indent=1))
    else:
        print(audit.summary)
    return 2 if audit.errors else 0


if __name__ == "__main__":
    run_command(main)

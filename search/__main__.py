"""Tuned, tracked and honestly evaluated RAA-MIL models from microscope images and patient labels."""

import argparse
import sys
from importlib import import_module

import raamil
from search.cli.exit_codes import run_command

VERBS = ("run", "check", "predict", "evaluate", "export", "report", "ui", "list", "compare", "clean", "example")


def main() -> None:
    """The ``raamil`` command: ``raamil VERB ...`` is ``python -m search.VERB ...``."""
    modules = {verb: import_module(f"search.{verb}") for verb in VERBS}
    parser = argparse.ArgumentParser("raamil", description=__doc__, epilog="For a verb's flags: raamil VERB --help")
    parser.add_argument("--version", action="version", version=f"raamil {raamil.__version__}")
    verbs = parser.add_subparsers(dest="verb", metavar="VERB", required=True)
    for verb, module in modules.items():
        verbs.add_parser(verb, help=str(module.__doc__).partition("\n")[0])
    verb = parser.parse_args(sys.argv[1:2] or ["--help"]).verb
    run_command(lambda: modules[verb].main(sys.argv[2:]))


if __name__ == "__main__":
    main()

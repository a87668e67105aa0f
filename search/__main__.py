"""Tuned, tracked and honestly evaluated RAA-MIL models from microscope images and patient labels."""

import argparse
import sys

import raamil
from search.cli.verbs import VERBS, run_verb


def main() -> None:
    """The ``raamil`` command: ``raamil VERB ...`` is ``python -m search.VERB ...``."""
    epilog = "For a verb's flags: raamil VERB --help"
    parser = argparse.ArgumentParser("raamil", description=__doc__, epilog=epilog)
    parser.add_argument("--version", action="version", version=f"raamil {raamil.__version__}")
    verbs = parser.add_subparsers(dest="verb", metavar="VERB", required=True)
    for verb, (act, _) in VERBS.items():
        verbs.add_parser(verb, help=str(act.__doc__).partition("\n")[0])
    run_verb(parser.parse_args(sys.argv[1:2] or ["--help"]).verb, sys.argv[2:])


if __name__ == "__main__":
    main()

"""Predict for new patients with a registered or exported model, and write a CSV."""

import sys

from search import console
from search.cli.exit_codes import run_command
from search.cli.flags import Parser
from search.stores.locations import Location
from search.study.options import PredictOptions


def main(words: list[str] | None = None) -> int:
    options = PredictOptions(**Parser("predict", __doc__, PredictOptions, words).keywords())

    from search.workflows.predict_patients import predict_patients

    table, errors = predict_patients(Location.of_this_process(), options)
    if options.out is None:
        sys.stdout.buffer.write(table.to_csv())
    for error in errors:
        console.say(f"Error: {error}")
    return 2 if errors else 0


if __name__ == "__main__":
    run_command(main)

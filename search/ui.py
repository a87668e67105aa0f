"""Start MLflow's UI on this machine alone, and print the links to a study's report, trials and model."""

from search.cli.exit_codes import run_command
from search.cli.flags import Parser
from search.stores.locations import Location
from search.study.options import UiOptions


def main(words: list[str] | None = None) -> None:
    options = UiOptions(**Parser("ui", __doc__, UiOptions, words).keywords())

    from search.workflows.open_ui import open_ui

    open_ui(Location.of_this_process(), options)


if __name__ == "__main__":
    run_command(main)

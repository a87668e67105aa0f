"""Draw the tutorial's synthetic smears, with marked cells and ages, into a new folder."""

from search.cli.exit_codes import run_command
from search.cli.flags import Parser
from search.stores.locations import Location
from search.study.options import ExampleOptions


def main(words: list[str] | None = None) -> None:
    options = ExampleOptions(**Parser("example", __doc__, ExampleOptions, words).keywords())

    from raamil.synthetic.example import COHORTS, example_files

    writer = Location.of_this_process().writer()
    writer.check_folder("DIR", options.folder)
    writer.files("DIR", options.folder, example_files())
    print(f"Drew {', '.join(COHORTS)} and cells.csv in {options.folder}. They are cartoons, and no real smears.")


if __name__ == "__main__":
    run_command(main)

"""List the studies here, with each one's state, trials, champion and looks (scorings of held-out patients)."""

from search import console
from search.cli.exit_codes import run_command
from search.cli.flags import Parser
from search.study.declaration import Options
from search.workflows.workspace import Workspace

__all__: list[str] = []


def main(words: list[str] | None = None) -> None:
    Parser("list", __doc__, Options, words).keywords()
    studies = Workspace().studies()
    if studies.empty:
        print("There is no study here.")
        return
    cells = studies.round(3).astype(object).where(studies.notna(), "-")
    print(console.table(list(studies.columns), cells.to_numpy().tolist()))

    from search.models.cv_summary import ONE_FOLDS_MODEL  # --help does not wait for it.

    console.say(ONE_FOLDS_MODEL)


if __name__ == "__main__":
    run_command(main)

"""List the studies here, with each one's cohort, state, result and report."""

from search import console
from search.cli.exit_codes import run_command
from search.cli.flags import Parser
from search.study.declaration import Options
from search.workflows.workspace import Workspace

_HEADINGS = {
    "study": "study",
    "state": "state",
    "trials": "trials",
    "trials_planned": "of",
    "champion": "version",
    "date": "date",
    "cohort": "cohort",
    "preset": "preset",
    "corrected_cv_weighted_f1": "corrected CV F1",
    "holdout_weighted_f1": "test F1",
    "looks": "looks",
}


def main(words: list[str] | None = None) -> None:
    Parser("list", __doc__, Options, words).keywords()
    studies = Workspace().studies()
    if studies.empty:
        print("There is no study here.")
        return
    cells = studies.round(3).astype(object).where(studies.notna(), "-")
    print(console.table(list(_HEADINGS.values()), cells[list(_HEADINGS)].to_numpy().tolist()))
    for row in studies.dropna(subset="report").itertuples():
        print(f"The report of {row.study}: {row.report}")


if __name__ == "__main__":
    run_command(main)

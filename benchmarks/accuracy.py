"""Nested cross-validation: whole studies run on the outer training patients, and are scored on the rest.

The same command again resumes, and prints the table of whatever is finished.
"""

import argparse
import json
from pathlib import Path

import search  # noqa: F401  (turns telemetry off before MLflow is imported)

# isort: split
import numpy as np
from sklearn.model_selection import StratifiedKFold

from benchmarks.inputs import cohort_options, rewritten_table
from benchmarks.rivals import RIVALS, rival_probabilities
from raamil.features.cache_filling import Backlog
from raamil.features.tokeniser import Tokeniser
from raamil.features.view import View
from raamil.files import write_atomically
from raamil.stats.intervals import Estimate, evaluate, paired_differences
from raamil.tables.predictions import PredictionTable
from search import Workspace
from search.reporting.study_results import gather
from search.stores.locations import Location
from search.study.options import RunOptions
from search.study.stored import open_study
from search.workflows.set_up import set_up

OUTER_FOLDS = 3
ROWS = ("auto", "paper", "logistic", "linear", *RIVALS)
"""``logistic`` is the paper study's baseline, and ``linear`` is the auto study's linear member."""
FIGURES = ("weighted_f1", "roc_auc")


def run_outer_fold(cohort: Path, fold: int, folder: Path, trials: int, workers: int) -> None:
    options = cohort_options(cohort)
    patients = Workspace(folder).check(**{k: v for k, v in options.items() if k != "encoder"}).patients
    outer = StratifiedKFold(OUTER_FOLDS, shuffle=True, random_state=0).split(patients, patients.label)
    tested = set(patients.patient_id.iloc[list(outer)[fold][1]])
    sides = {name: "test" if name in tested else "train" for name in patients.patient_id}
    options["labels"] = rewritten_table(cohort, folder / "labels.csv", "split", sides)

    for preset, baseline in (("auto", "linear"), ("paper", "logistic")):
        if (folder / f"{preset}.json").exists():
            continue
        study = Workspace(folder).run(
            **options, study=preset, preset=preset, trials=trials, workers=workers, no_holdout=True
        )
        study.evaluate(again=True)
        results = gather(open_study(Location.of(folder), preset))
        assert results.holdout is not None
        write_atomically(folder / f"{preset}.csv", results.holdout.stored.table.to_csv())
        write_atomically(folder / f"{baseline}.csv", results.holdout.stored.baselines[baseline].to_csv())
        facts = {
            "corrected": results.champion.summary.rows[0].corrected.value,
            "outer": results.holdout.figures.overall["weighted_f1"].value,
            "view": results.study.plan.view,
            "values": results.winner and results.winner.values,
        }
        write_atomically(folder / f"{preset}.json", json.dumps(facts).encode())
    if missing := [name for name in RIVALS if not (folder / f"{name}.csv").exists()]:
        run_rivals(missing, folder)


def run_rivals(names: list[str], folder: Path) -> None:
    """On the last layer's tokens, at the scale that the auto study chose."""
    opened, _ = set_up(Location.of(folder), "auto", RunOptions(), "cpu")
    study, cohort, own = opened.study, opened.cohort, opened.tokeniser
    plan, tokeniser = study.plan, Tokeniser(own.encoder, View.from_changes(study.plan.view | {"layers": None}))
    Backlog(tokeniser, cohort.patients).encode()
    bags, unseen = (
        [tokeniser.cached_bag(m.token_keys).tokens for m in side] for side in (plan.development, plan.holdout)
    )
    truth = np.array([plan.classes.index(member.label) for member in plan.development])
    folds = np.array([member.fold for member in plan.development])
    ids, labels = [member.id for member in plan.holdout], [member.label for member in plan.holdout]
    for name in names:
        table = PredictionTable(plan.classes, ids, labels, rival_probabilities(name, bags, truth, folds, unseen))
        write_atomically(folder / f"{name}.csv", table.to_csv())


def pooled(folder: Path, row: str) -> tuple[np.ndarray, np.ndarray]:
    """Every patient's truth and probabilities, from the outer fold that left them out."""
    files = [folder / str(fold) / f"{row}.csv" for fold in range(OUTER_FOLDS)]
    tables = [PredictionTable.from_csv(file.read_bytes()) for file in files]
    return np.concatenate([table.truth for table in tables]), np.vstack([table.probabilities for table in tables])


def show(out: Path, cohorts: list[str]) -> None:
    def cell(estimate: Estimate, sign: str = "") -> str:
        return f"{estimate.value:{sign}.3f} ({estimate.low:{sign}.2f} to {estimate.high:{sign}.2f})"

    print("| cohort | model | weighted F1 | AUC | auto minus it, F1 | auto minus it, AUC |\n" + "| --- " * 6 + "|")
    values: dict[str, list[list[float]]] = {row: [] for row in ROWS}
    for cohort in cohorts:
        truth, auto = pooled(out / cohort, "auto")
        for row in ROWS:
            own = pooled(out / cohort, row)[1]
            figures, gaps = evaluate(truth, own).overall, paired_differences(truth, auto, own)
            values[row].append([figures[name].value for name in FIGURES])
            cells = [cell(figures[name]) for name in FIGURES] + [cell(gaps[n], "+") * (row != "auto") for n in FIGURES]
            print(f"| {cohort * (row == 'auto')} | {row} | {' | '.join(cells)} |")
    for row in ROWS:
        print(
            "| {} | {} | {:.3f} | {:.3f} | | |".format(
                "mean" if row == "auto" else "", row, *np.mean(values[row], axis=0)
            )
        )
    for preset in ("auto", "paper"):
        for cohort in cohorts:
            facts = [json.loads(file.read_text()) for file in sorted((out / cohort).glob(f"*/{preset}.json"))]
            gap = np.mean([each["corrected"] - each["outer"] for each in facts])
            print(f"{preset} on {cohort}: the corrected figure minus the outer score is {gap:+.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohorts", type=Path, nargs="+", help="folders, each with a labels.csv")
    parser.add_argument("--out", type=Path, required=True, help="the folder for the studies and their predictions")
    parser.add_argument("--trials", type=int, default=5)
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()
    for cohort in arguments.cohorts:
        for fold in range(OUTER_FOLDS):
            folder = arguments.out / cohort.name / str(fold)
            if not all((folder / f"{row}.csv").exists() for row in ROWS):
                folder.mkdir(parents=True, exist_ok=True)
                run_outer_fold(cohort.resolve(), fold, folder.resolve(), arguments.trials, arguments.workers)
    show(arguments.out, [cohort.name for cohort in arguments.cohorts])


if __name__ == "__main__":
    main()

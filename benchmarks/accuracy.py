"""Nested cross-validation: whole studies run on the outer training patients, and are scored on the rest.

The same command again resumes, and prints the table of whatever is finished.
"""

import argparse
import json
from itertools import product
from pathlib import Path

import search  # noqa: F401  (turns telemetry off before MLflow is imported)

# isort: split
import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold

from benchmarks.inputs import cohort_options, split_table
from benchmarks.rivals import RIVALS, rival_probabilities
from raamil.features.cache_filling import Backlog
from raamil.features.tokeniser import Tokeniser
from raamil.features.view import View
from raamil.files import write_atomically
from raamil.outcomes.classes import Classes
from raamil.outcomes.table import PredictionTable
from raamil.stats.intervals import Estimate, evaluate, paired_differences
from search import Workspace
from search.reporting.study_results import gather
from search.stores.locations import Location
from search.study.options import RunOptions
from search.study.stored import open_study
from search.workflows.run_study import set_up

OUTER_FOLDS = 3
MEMBERS = ("attention", "detector", "linear", "logistic", "paper")
"""Of the auto study, each alone. ``paper`` is the paper's recipe, untuned."""
OTHERS = ("tuned", *RIVALS)
"""``tuned`` is a study under the preset paper."""
FIGURES = ("weighted_f1", "roc_auc")


def run_outer_fold(cohort: Path, fold: int, folder: Path, trials: int, workers: int, others: bool) -> None:
    options = cohort_options(cohort)
    patients = Workspace(folder).check(**{k: v for k, v in options.items() if k != "encoder"}).patients
    outer = StratifiedKFold(OUTER_FOLDS, shuffle=True, random_state=0).split(patients, patients.label)
    tested = set(patients.patient_id.iloc[list(outer)[fold][1]])
    sides = {name: "test" if name in tested else "train" for name in patients.patient_id}
    options["labels"] = split_table(cohort, folder / "labels.csv", sides)

    for preset in ("auto", "paper") if others else ("auto",):
        if (folder / f"{preset}.json").exists():
            continue
        study = Workspace(folder).run(
            **options, study=preset, preset=preset, trials=trials, workers=workers, no_holdout=True
        )
        study.evaluate(again=True)
        results = gather(open_study(Location.of(folder), preset))
        assert results.holdout is not None
        look = results.holdout.stored
        for row, table in (
            look.baselines | {"auto": look.table} if preset == "auto" else {"tuned": look.table}
        ).items():
            write_atomically(folder / f"{row}.csv", table.to_csv())
        facts = {
            "corrected": results.champion.summary.rows[0].main.corrected.value,
            "outer": results.holdout.overall["weighted_f1"].value,
            "weights": results.champion.summary.weights,
            "view": results.study.plan.view,
            "values": results.winner and results.winner.values,
        }
        write_atomically(folder / f"{preset}.json", json.dumps(facts).encode())
    if missing := [name for name in RIVALS if others and not (folder / f"{name}.csv").exists()]:
        run_rivals(missing, folder)


def run_rivals(names: list[str], folder: Path) -> None:
    """On the last layer's tokens, at the scale that the auto study chose."""
    opened, _ = set_up(Location.of(folder), "auto", RunOptions(), RunOptions().machine())
    study, cohort, whole = opened.study, opened.cohort, opened.tokeniser
    plan, tokeniser = study.plan, Tokeniser(whole.encoder, View.from_changes(study.plan.view | {"layers": None}))
    Backlog(tokeniser, cohort.patients).encode()
    bags, unseen = (
        [tokeniser.cached_bag(m.token_keys).tokens for m in side] for side in (plan.development, plan.holdout)
    )
    truth = np.array([plan.classes.index(enrolled.label) for enrolled in plan.development])
    folds = np.array([enrolled.fold for enrolled in plan.development])
    ids, labels = [enrolled.id for enrolled in plan.holdout], [enrolled.label for enrolled in plan.holdout]
    for name in names:
        table = PredictionTable(plan.outcome, ids, labels, rival_probabilities(name, bags, truth, folds, unseen))
        write_atomically(folder / f"{name}.csv", table.to_csv())


def pooled(folder: Path, row: str) -> tuple[np.ndarray, np.ndarray]:
    """Every patient's truth and probabilities, from the outer fold that left them out."""
    files = [folder / str(fold) / f"{row}.csv" for fold in range(OUTER_FOLDS)]
    names = [name[2:] for name in pd.read_csv(files[0]) if name.startswith("p_")]
    tables = [PredictionTable.from_csv(Classes(names), file.read_bytes()) for file in files]
    return np.concatenate([table.truth for table in tables]), np.vstack([table.outputs for table in tables])


def show(out: Path, cohorts: list[str], rows: list[str]) -> None:
    for figure in FIGURES:
        print(f"\n| {figure} | auto | {' | '.join(rows[1:])} |\n|{' --- |' * (len(rows) + 1)}")
        values = []
        for cohort in cohorts:
            truth, auto = pooled(out / cohort, "auto")
            others = [pooled(out / cohort, row)[1] for row in rows[1:]]
            ours, *theirs = (evaluate(truth, each).overall[figure] for each in (auto, *others))
            gaps = [paired_differences(truth, auto, each)[figure] for each in others]
            cells = [f"{one.value:.3f}{_verdict(gap)}" for one, gap in zip(theirs, gaps, strict=True)]
            print(f"| {cohort} | {ours.value:.3f} ({ours.low:.2f}, {ours.high:.2f}) | {' | '.join(cells)} |")
            values.append([each.value for each in (ours, *theirs)])
        print(f"| mean | {' | '.join(f'{mean:.3f}' for mean in np.mean(values, axis=0))} |")
    for preset, cohort in product(("auto", "paper"), cohorts):
        if facts := [json.loads(file.read_text()) for file in (out / cohort).glob(f"*/{preset}.json")]:
            gap = np.mean([each["corrected"] - each["outer"] for each in facts])
            print(f"{preset} on {cohort}: the corrected figure minus the outer score is {gap:+.3f}")


def _verdict(gap: Estimate) -> str:
    """An arrow where the paired interval puts a model below or above auto."""
    return " ↓" if gap.low > 0 else " ↑" if gap.high < 0 else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohorts", type=Path, nargs="+", help="folders, each with a labels.csv")
    parser.add_argument("--out", type=Path, required=True, help="the folder for the studies and their predictions")
    parser.add_argument("--others", action="store_true", help="the tuned paper preset and torchmil's models too")
    parser.add_argument("--trials", type=int, default=5)
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()
    rows = ["auto", *MEMBERS, *(OTHERS if arguments.others else ())]
    for cohort in arguments.cohorts:
        for fold in range(OUTER_FOLDS):
            folder = arguments.out / cohort.name / str(fold)
            if not all((folder / f"{row}.csv").exists() for row in rows):
                folder.mkdir(parents=True, exist_ok=True)
                run_outer_fold(
                    cohort.resolve(), fold, folder.resolve(), arguments.trials, arguments.workers, arguments.others
                )
    show(arguments.out, [cohort.name for cohort in arguments.cohorts], rows)


if __name__ == "__main__":
    main()

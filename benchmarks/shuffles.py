"""Run studies on shuffled labels, where there is nothing to learn. The corrected figure should show that.

A small cohort's shuffle can hold a pattern by luck. Logistic regression, in which nothing is chosen, shows how much.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.inputs import cohort_options, rewritten_table
from search import Workspace
from search.models.registry import require_champion
from search.stores.locations import Location
from search.study.stored import open_study

LINE = "F1 {:.3f} raw and {:.3f} corrected, AUC {:.3f} raw and {:.3f} corrected; the regression {:.3f}, {:.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohort", type=Path, help="a folder with a labels.csv")
    parser.add_argument("--shuffles", type=int, default=5)
    parser.add_argument("--trials", type=int, default=5)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--objective", default="f1")
    parser.add_argument("--preset", default="auto")
    arguments = parser.parse_args()

    table = pd.read_csv(arguments.cohort / "labels.csv", dtype=str)
    labels = table.groupby(table.columns[0]).label.first()
    figures = []
    for seed in range(arguments.shuffles):
        shuffled = dict(zip(labels.index, np.random.default_rng(seed).permutation(labels.to_numpy()), strict=True))
        with TemporaryDirectory(prefix="raamil-benchmark-") as scratch:
            workspace = Workspace(scratch)
            options = cohort_options(arguments.cohort) | {"trials": arguments.trials, "workers": arguments.workers}
            options["labels"] = rewritten_table(arguments.cohort, Path(scratch) / "labels.csv", "label", shuffled)
            study = workspace.run(**options, preset=arguments.preset, objective=arguments.objective, no_holdout=True)
            best, *rest = require_champion(open_study(Location.of(Path(scratch)), study.name)).summary.rows
            plain = next(row for row in rest if row.model == "logistic")
            f1, auc = best.figures["weighted_f1"], best.figures["roc_auc"]
            ours = (f1.mean, f1.corrected.value, auc.mean, auc.corrected.value)
            figures.append((*ours, plain.figures["weighted_f1"].mean, plain.figures["roc_auc"].mean))
        print(f"shuffle {seed}: {LINE.format(*figures[-1])}", flush=True)
    chance = (labels.value_counts(normalize=True) ** 2).sum()
    print(f"mean: {LINE.format(*np.mean(figures, axis=0))}. Chance is an F1 of {chance:.3f}.")


if __name__ == "__main__":
    main()

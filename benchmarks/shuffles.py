"""Run auto studies on shuffled labels, where there is nothing to learn. The corrected figure should show that."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.inputs import cohort_options, rewritten_table
from search import Workspace


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohort", type=Path, help="a folder with a labels.csv")
    parser.add_argument("--shuffles", type=int, default=5)
    parser.add_argument("--trials", type=int, default=5)
    parser.add_argument("--workers", type=int, default=2)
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
            workspace.run(**options, preset="auto", no_holdout=True)
            figures.append(workspace.studies()[["cv_weighted_f1", "corrected_cv_weighted_f1"]].iloc[0])
        print("shuffle {}: raw {:.3f}, corrected {:.3f}".format(seed, *figures[-1]), flush=True)
    chance = (labels.value_counts(normalize=True) ** 2).sum()
    print("mean: raw {:.3f}, corrected {:.3f}, chance {:.3f}".format(*np.mean(figures, axis=0), chance))


if __name__ == "__main__":
    main()

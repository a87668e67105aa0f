"""How often the test for a shifted group fires on random hold-outs of a feature cohort: as they are, and shifted."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.inputs import encoded_cohort
from raamil.split import draw_split
from raamil.stats.familiarity import Familiarity
from raamil.stats.group_shift import SIGNIFICANCE, GroupShift


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", type=Path, help="a folder of feature files, with a labels.csv")
    parser.add_argument("--splits", type=int, default=40)
    parser.add_argument("--shift", type=float, default=0.1, help="of each feature's deviation between patients")
    arguments = parser.parse_args()

    cohort, tokeniser = encoded_cohort(arguments.features)
    tokens = np.array([tokeniser.cached_bag(patient.token_keys).mean_token() for patient in cohort.patients])
    truth = np.array([cohort.classes.index(patient.label) for patient in cohort.patients])
    rows: list[list[float]] = []
    for seed in range(arguments.splits):
        places = draw_split(cohort, seed).folds
        folds = np.array([-1 if (fold := places[patient.id]) is None else fold for patient in cohort.patients])
        development = folds >= 0
        familiarity, test = (
            Familiarity.fit(tokens[development], folds[development]),
            GroupShift.fit(tokens[development], truth[development], folds[development]),
        )
        shift = arguments.shift * tokens.std(axis=0) * np.random.default_rng(seed).choice([-1, 1], tokens.shape[1])
        shares = np.bincount(truth[development]) / development.sum()
        batches = (tokens[~development], tokens[~development] + shift)
        fired = [(test.p_value(batch, familiarity.spread, shares) or 0) < SIGNIFICANCE for batch in batches]
        rows.append([*fired, float(np.mean([familiarity.knows(token) for token in batches[1]]))])
    print("fires on {:.0%} as they are, and on {:.0%} shifted, when {:.1%} are still ok".format(*np.mean(rows, axis=0)))


if __name__ == "__main__":
    main()

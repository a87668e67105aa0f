"""Survival or a continuous value under auto, with half of a cohort of features held out in each of a few splits.

With --shuffled N, the outcomes of N patients are shuffled, and the corrected figure should be at chance.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from search import Workspace

SURVIVAL = ["os_days", "vital_status"]


def one_study(arguments: argparse.Namespace, seed: int, folder: Path) -> dict[str, float]:
    columns = [arguments.continuous] if arguments.continuous else SURVIVAL
    slides = pd.read_csv(arguments.table).dropna(subset=columns)
    patients = slides.groupby("case_id")[columns].first().sample(frac=1, random_state=seed)
    options = {"continuous": arguments.continuous} if arguments.continuous else {}
    options = options or {"survival": ["os_days", "vital_status=Dead"]}
    if arguments.shuffled:
        patients = patients[: arguments.shuffled]
        patients = patients.sample(frac=1, random_state=seed).set_axis(patients.index)
    else:
        patients["split"] = np.resize(["train", "test"], len(patients))
    slides = slides.drop(columns=columns).join(patients, on="case_id", how="inner")
    slides.to_csv(folder / "outcomes.csv", index=False)

    workspace = Workspace(folder)
    options |= {"features": arguments.features, "labels": folder / "outcomes.csv", "covariates": arguments.covariates}
    study = workspace.run(**options, preset="auto", trials=arguments.trials, workers=1, no_holdout=True)
    figures = {"corrected CV": workspace.studies().corrected_cv.item()}
    if not arguments.shuffled:
        figures |= study.evaluate().figures.value.to_dict()
    if arguments.continuous and not arguments.shuffled:
        figures["ridge's pearson"] = ridge_pearson(arguments.features, slides, arguments.continuous)
    return figures


def ridge_pearson(features: Path, slides: pd.DataFrame, column: str) -> float:
    """scikit-learn's, on each patient's mean token."""
    paths = {path.stem: path for path in features.rglob("*.pt")}
    by_patient = slides.groupby("case_id")
    bags = (torch.cat([torch.load(paths[name]) for name in names]) for _, names in by_patient.slide_id)
    means = np.array([bag.mean(0).numpy() for bag in bags])
    values = by_patient[column].first().to_numpy()
    training = (by_patient.split.first() == "train").to_numpy()
    ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(0, 5, 21))).fit(means[training], values[training])
    return np.corrcoef(ridge.predict(means[~training]), values[~training])[0, 1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", type=Path)
    parser.add_argument("table", type=Path, help="with case_id, slide_id, os_days and vital_status")
    parser.add_argument("--continuous", help="a column to predict, in place of survival")
    parser.add_argument("--covariates", nargs="+")
    parser.add_argument("--shuffled", type=int)
    parser.add_argument("--studies", type=int, default=3)
    parser.add_argument("--trials", type=int, default=4)
    arguments = parser.parse_args()
    rows = []
    for seed in range(arguments.studies):
        with TemporaryDirectory(prefix="raamil-benchmark-") as scratch:
            rows.append(one_study(arguments, seed, Path(scratch)))
        print(seed, *(f"{name} {value:.3f}" for name, value in rows[-1].items()), sep="  ", flush=True)
    print(f"mean:\n{pd.DataFrame(rows).mean().round(3).to_string()}")


if __name__ == "__main__":
    main()

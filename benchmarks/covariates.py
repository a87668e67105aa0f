"""What a clinical column adds to the images, and what one of pure noise costs, on 400 generated patients."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from search import Workspace
from search.reporting.study_results import gather
from search.stores.locations import Location
from search.study.stored import open_study

PATIENTS, HELD_OUT, TOKENS = 400, 120, 4


def write_cohort(folder: Path, seed: int) -> None:
    """The classes lie 1.4 standard deviations apart in the mean token, and as far in ``age``."""
    random, ill = np.random.default_rng(seed), np.arange(PATIENTS) % 2
    table = pd.DataFrame({"patient_id": [f"P{number:03}" for number in range(PATIENTS)]}).assign(
        label=np.where(ill, "ill", "well"),
        split=np.where(np.arange(PATIENTS) < HELD_OUT, "test", "train"),
        age=random.normal(50 + 14 * ill, 10).round(),
        noise=random.normal(50, 10, PATIENTS).round(),
    )
    folder.mkdir()
    table.to_csv(folder / "labels.csv", index=False)
    for name, shift in zip(table.patient_id, 0.7 * ill, strict=True):
        np.save(folder / f"{name}.npy", random.normal(size=(TOKENS, 8)) + shift * np.eye(8)[3])


def holdout_aucs(folder: Path, column: str, trials: int) -> dict[str, float]:
    Workspace(folder).run(
        features=folder / "cohort", study=column, covariates=[column], trials=trials, workers=1, no_holdout=True
    ).evaluate(again=True)
    look = gather(open_study(Location.of(folder), column)).holdout
    assert look is not None
    figures = {"both": look.assessment, "images": look.models["images"], "column": look.models["clinical"]}
    return {f"{column}: {name}": each.overall["roc_auc"].value for name, each in figures.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--trials", type=int, default=2)
    arguments, rows = parser.parse_args(), []
    for seed in range(arguments.seeds):
        with TemporaryDirectory(prefix="raamil-benchmark-") as name:
            write_cohort(Path(name) / "cohort", seed)
            age, noise = (holdout_aucs(Path(name), column, arguments.trials) for column in ("age", "noise"))
            rows.append(age | noise)
    table = pd.DataFrame(rows)
    print(table.T.assign(mean=table.mean()).round(3).to_string())


if __name__ == "__main__":
    main()

"""Does auto find the rare cell? Half of a cohort with a cells.csv is held out, in each of a few splits.

A hit is a held-out patient's top region within so many pixels of one of their abnormal cells. With --loop,
cells.csv stands in for a reader who answers the development patients' regions, and a second study learns from that.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

from benchmarks.inputs import cohort_options, split_table
from search import Workspace


def one_split(arguments: argparse.Namespace, seed: int) -> dict[str, float]:
    cohort, folder = arguments.cohort.resolve(), arguments.out.resolve() / str(seed)
    folder.mkdir(parents=True, exist_ok=True)
    labels, cells = (pd.read_csv(cohort / name, dtype={"patient_id": str}) for name in ("labels.csv", "cells.csv"))
    cells = cells[cells.cell_label != arguments.normal]
    _, held_out = train_test_split(labels.patient_id, test_size=0.5, stratify=labels.label, random_state=seed)
    sides = dict.fromkeys(labels.patient_id, "train") | dict.fromkeys(held_out, "test")
    options = cohort_options(cohort) | {"labels": split_table(cohort, folder / "labels.csv", sides)}
    held_out = [name for name, side in sides.items() if side == "test"]
    options |= {"preset": "auto", "trials": arguments.trials, "workers": arguments.workers}
    marked = {}
    if arguments.marks:
        marks = cells[~cells.patient_id.isin(held_out)].sample(arguments.marks, random_state=seed)
        marks.to_csv(folder / "marks.csv", index=False)
        marked = {"annotations": folder / "marks.csv", "abnormal_cells": sorted(set(marks.cell_label))}

    def measured(name: str, **more: Any) -> tuple[dict[str, float], pd.DataFrame]:
        study = Workspace(folder).run(**options | more, study=name)
        look = study.evaluate(again=True).predictions
        study.predict(cohort, heatmaps=folder / name)
        files = {patient: folder / name / patient / "regions.csv" for patient in cells.patient_id.unique()}
        regions = pd.concat(pd.read_csv(file).assign(patient_id=patient) for patient, file in files.items())
        regions = regions.assign(x=(regions.left + regions.right) / 2, y=(regions.top + regions.bottom) / 2)
        pairs = regions.merge(cells, on="patient_id", suffixes=("", "_cell"))
        pairs["distance"] = np.hypot(pairs.x - pairs.x_cell, pairs.y - pairs.y_cell)
        nearest = pairs.sort_values("distance").drop_duplicates(["patient_id", "region"])
        top = nearest[(nearest.region == 1) & nearest.patient_id.isin(held_out)]
        positive = labels.label[labels.patient_id.isin(cells.patient_id)].iloc[0]
        auc = roc_auc_score(look.label == positive, look[f"p_{positive}"])
        return {"AUC": auc, "hits": (top.distance <= arguments.within).mean()}, nearest

    figures, regions = measured("first", **marked)
    if arguments.loop:
        answers = answered(regions[~regions.patient_id.isin(held_out)])
        answers.to_csv(folder / "answers.csv", index=False)
        after, _ = measured("second", annotations=folder / "answers.csv")
        figures |= {"confirmed": (answers.cell_label != "Normal").sum(), **{f"{k} after": v for k, v in after.items()}}
    return figures


def answered(regions: pd.DataFrame) -> pd.DataFrame:
    """As on the review page: a click on an abnormal cell that lies in the region, and otherwise a rejection."""
    inside = regions.x_cell.between(regions.left, regions.right) & regions.y_cell.between(regions.top, regions.bottom)
    columns = {"x": regions.x_cell.where(inside, regions.x), "y": regions.y_cell.where(inside, regions.y)}
    return regions[["patient_id"]].assign(**columns, cell_label=np.where(inside, "Abnormal", "Normal"), suggested="yes")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohort", type=Path, help="a folder with one image a patient, labels.csv and cells.csv")
    parser.add_argument("--out", type=Path, required=True, help="a new folder for the studies")
    parser.add_argument("--normal", required=True, help="the class of the normal cells")
    parser.add_argument("--within", type=float, required=True, metavar="PIXELS")
    parser.add_argument("--marks", type=int, default=0, help="abnormal cells of development patients to mark")
    parser.add_argument("--loop", action="store_true")
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--trials", type=int, default=4)
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()
    rows = []
    for seed in range(arguments.splits):
        rows.append(one_split(arguments, seed))
        print(f"split {seed}:", *(f"{name} {value:.3f}" for name, value in rows[-1].items()), sep="  ", flush=True)
    print("mean:", *(f"{name} {value:.3f}" for name, value in pd.DataFrame(rows).mean().items()), sep="  ")


if __name__ == "__main__":
    main()

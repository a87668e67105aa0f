"""Does auto find the rare cell? Half of a cohort with a cells.csv is held out, in each of a few splits.

A hit is a held-out patient's top region within so many pixels of one of their abnormal cells.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

from benchmarks.inputs import cohort_options, rewritten_table
from search import Workspace


def one_split(arguments: argparse.Namespace, seed: int) -> dict[str, float]:
    cohort, folder = arguments.cohort.resolve(), arguments.out.resolve() / str(seed)
    folder.mkdir(parents=True, exist_ok=True)
    labels, cells = (pd.read_csv(cohort / name, dtype={"patient_id": str}) for name in ("labels.csv", "cells.csv"))
    cells = cells[cells.cell_label != arguments.normal]
    _, held_out = train_test_split(labels.patient_id, test_size=0.5, stratify=labels.label, random_state=seed)
    sides = dict.fromkeys(labels.patient_id, "train") | dict.fromkeys(held_out, "test")
    options = cohort_options(cohort) | {"labels": rewritten_table(cohort, folder / "labels.csv", "split", sides)}
    if arguments.marks:
        options["annotations"] = folder / "marks.csv"
        marks = cells[~cells.patient_id.isin(held_out)].sample(arguments.marks, random_state=seed)
        marks.to_csv(options["annotations"], index=False)
    study = Workspace(folder).run(**options, preset="auto", trials=arguments.trials, workers=arguments.workers)
    look = study.evaluate().predictions

    ill = look[look.patient_id.isin(cells.patient_id)]
    ill[["patient_id", "label"]].to_csv(folder / "ill.csv", index=False)
    study.predict(cohort, labels=folder / "ill.csv", heatmaps=folder / "maps")
    distances = []
    for patient in ill.patient_id:
        top = pd.read_csv(folder / "maps" / patient / "regions.csv").iloc[0]
        own = cells[cells.patient_id == patient]
        distances.append(np.hypot(own.x - (top.left + top.right) / 2, own.y - (top.top + top.bottom) / 2).min())
    positive = ill.label.iloc[0]
    auc = roc_auc_score(look.label == positive, look[f"p_{positive}"])
    return {"AUC": auc, "hits": float(np.mean(np.array(distances) <= arguments.within))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohort", type=Path, help="a folder with one image a patient, labels.csv and cells.csv")
    parser.add_argument("--out", type=Path, required=True, help="a new folder for the studies")
    parser.add_argument("--normal", required=True, help="the class of the normal cells")
    parser.add_argument("--within", type=float, required=True, metavar="PIXELS")
    parser.add_argument("--marks", type=int, default=0, help="abnormal cells of development patients to mark")
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--trials", type=int, default=4)
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()
    rows = []
    for seed in range(arguments.splits):
        rows.append(one_split(arguments, seed))
        print("split {}: AUC {AUC:.3f}, hits {hits:.3f}".format(seed, **rows[-1]), flush=True)
    print("mean: AUC {AUC:.3f}, hits {hits:.3f}".format(**pd.DataFrame(rows).mean().to_dict()))


if __name__ == "__main__":
    main()

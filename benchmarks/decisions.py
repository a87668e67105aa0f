"""Check calibration and the operating point on held-out patients, over many random splits of a cohort.

Each split trains the five folds with the default settings, and fits the rules as a study does.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from benchmarks.inputs import encoded_cohort
from raamil.cohort.manifest import Cohort
from raamil.cohort.patients import FOLDS
from raamil.decisions import DecisionRules, Readings
from raamil.ensemble import Ensemble
from raamil.features.tokeniser import Tokeniser
from raamil.nn.settings import TrainingSettings
from raamil.outcomes.classes import Classes
from raamil.split import draw_split
from raamil.stats.calibration import log_losses
from raamil.stats.operating_point import Target
from raamil.training.jobs import DevelopmentBag, FoldJob, FoldResult
from raamil.training.trainer import train_fold

SETTINGS = TrainingSettings(model="vanilla")


def one_split(cohort: Cohort, tokeniser: Tokeniser, target: Target, seed: int) -> dict[str, float]:
    places, classes = draw_split(cohort, seed).folds, cohort.classes
    folds_of = [(patient, places[patient.id]) for patient in cohort.patients]
    bags = tuple(DevelopmentBag(p.token_keys, classes.index(p.label), fold) for p, fold in folds_of if fold is not None)
    truth, folds = np.array([bag.truth for bag in bags]), np.array([bag.fold for bag in bags])
    out_of_fold, checkpoints = np.empty((len(bags), len(classes))), []
    for fold in range(FOLDS):
        result = train_fold(FoldJob(tokeniser.cache, bags, Classes(classes), fold, SETTINGS, seed), torch.device("cpu"))
        assert isinstance(result, FoldResult)
        out_of_fold[folds == fold] = result.outputs[result.best_epoch]
        checkpoints.append(result.weights)
    mean_tokens = np.array([tokeniser.cache.bag(bag.keys).mean_token() for bag in bags])
    token_counts = np.array([sum(tokeniser.cache.counts(bag.keys)) for bag in bags])
    decisions = DecisionRules.fit(
        Classes(classes), truth, Readings(out_of_fold, mean_tokens, token_counts, folds), target
    )
    ensemble = Ensemble(tokeniser, SETTINGS, Classes(classes), checkpoints, decisions)

    held_out = [patient for patient, fold in folds_of if fold is None]
    results = [ensemble.from_bag(tokeniser.cached_bag(patient.token_keys)) for patient in held_out]
    truth = np.array([classes.index(patient.label) for patient in held_out])
    raw = np.array([list(result.probabilities.values()) for result in results])
    calibrated = np.array([list((result.calibrated or {}).values()) for result in results])
    positive, referred = target.is_positive(classes)[truth], np.array([result.refer for result in results])
    return {
        "AUC": roc_auc_score(positive, [result.risk for result in results]),
        "log loss before": log_losses(truth, raw).mean(),
        "log loss after": log_losses(truth, calibrated).mean(),
        "sensitivity": referred[positive].mean(),
        "specificity": 1 - referred[~positive].mean(),
        "ok": float(np.mean([result.status == "ok" for result in results])),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohort", type=Path, help="a folder of images or feature files, with a labels.csv")
    parser.add_argument("--positive", nargs="+", required=True)
    parser.add_argument("--sensitivity", type=float, default=0.9)
    parser.add_argument("--splits", type=int, default=20)
    arguments = parser.parse_args()

    cohort, tokeniser = encoded_cohort(arguments.cohort)
    target = Target(arguments.positive, arguments.sensitivity)
    rows = [one_split(cohort, tokeniser, target, seed) for seed in range(arguments.splits)]
    for name in rows[0]:
        values = [row[name] for row in rows]
        print(f"{name:<16} mean {np.mean(values):.3f}, from {min(values):.3f} to {max(values):.3f}")
    print(
        f"Calibration lowered the log loss in {sum(r['log loss after'] < r['log loss before'] for r in rows)} splits."
    )


if __name__ == "__main__":
    main()

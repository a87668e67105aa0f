"""Hold the corrected cross-validated figure against what one fold's model scores on patients whom it has never met.

Each study takes a few patients of a large two-class feature cohort, half from each class, and searches the paper's
space without pruning or stores. It is then scored on equally many of each class from the other patients.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from optuna.trial import FrozenTrial, create_trial

from benchmarks.inputs import encoded_cohort
from raamil.cohort.manifest import Cohort
from raamil.cohort.patients import FOLDS
from raamil.ensemble import Ensemble
from raamil.features.tokeniser import Tokeniser
from raamil.outcomes.classes import Classes
from raamil.selection.optimism import Search, Validation, corrected_figures
from raamil.stats.objectives import F1
from raamil.stats.scores import weighted_f1
from raamil.training.jobs import DevelopmentBag, FoldJob, FoldResult
from raamil.training.trainer import train_fold
from search.study.space import build_space, settings_for
from search.tuning.optuna_store import distributions, propose

SPACE = build_space({"model": "vanilla"})
FIGURES = ("raw", "corrected", "one fold's model", "ensemble")


def one_study(cohort: Cohort, tokeniser: Tokeniser, size: int, trials: int, seed: int) -> list[float]:
    random = np.random.default_rng([size, seed])
    by_class = [[patient for patient in cohort.patients if patient.label == label] for label in cohort.classes]
    fewest = min(map(len, by_class))
    shuffled = [
        [(group[n], label) for n in random.permutation(len(group))[:fewest]] for label, group in enumerate(by_class)
    ]
    development = [pair for group in shuffled for pair in group[: size // 2]]
    others = [pair for group in shuffled for pair in group[size // 2 :]]
    bags = tuple(DevelopmentBag(p.token_keys, label, n % FOLDS) for n, (p, label) in enumerate(development))
    truths = [np.array([bag.truth for bag in bags if bag.fold == fold]) for fold in range(FOLDS)]
    asked, results = list[FrozenTrial](), list[list[FoldResult]]()
    for _ in range(trials):
        values = propose(SPACE, asked, seed)
        jobs = [
            FoldJob(tokeniser.cache, bags, Classes("AB"), fold, settings_for(SPACE, values), seed)
            for fold in range(FOLDS)
        ]
        results.append([fold for job in jobs if isinstance(fold := train_fold(job, torch.device("cpu")), FoldResult)])
        objective = np.mean([fold.history[fold.best_epoch].val_figures["weighted_f1"] for fold in results[-1]])
        asked.append(create_trial(params=values, distributions=distributions(SPACE), value=float(objective)))
    best = int(np.argmax([round(trial.values[0], 9) for trial in asked]))
    validations = [[Validation(t, f.outputs, f.losses, F1) for t, f in zip(truths, r, strict=True)] for r in results]
    settings, unseen = settings_for(SPACE, asked[best].params), [tokeniser.cached_bag(p.token_keys) for p, _ in others]
    models = [Ensemble(tokeniser, settings, Classes(cohort.classes), [fold.weights]) for fold in results[best]]
    by_fold = np.array([[list(model.from_bag(bag).probabilities.values()) for bag in unseen] for model in models])
    truth = np.array([label for _, label in others])
    return [
        asked[best].values[0],
        corrected_figures(Search(Classes(cohort.classes), F1, validations))["weighted_f1"].value,
        float(weighted_f1(truth, by_fold.argmax(axis=2).T).mean()),
        float(weighted_f1(truth, by_fold.mean(axis=0).argmax(axis=1))),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", type=Path, help="a folder of feature files, with a labels.csv")
    parser.add_argument("--patients", type=int, nargs="+", default=[20, 50])
    parser.add_argument("--studies", type=int, default=30)
    parser.add_argument("--trials", type=int, default=10)
    arguments = parser.parse_args()
    cohort, tokeniser = encoded_cohort(arguments.features)
    for size in arguments.patients:
        rows = np.array([one_study(cohort, tokeniser, size, arguments.trials, n) for n in range(arguments.studies)])
        means = ", ".join(f"{name} {mean:.3f}" for name, mean in zip(FIGURES, rows.mean(axis=0), strict=True))
        spread = np.std(rows[:, 1] - rows[:, 2])
        print(f"{size} patients: {means}; corrected minus one fold's model has an SD of {spread:.3f}", flush=True)


if __name__ == "__main__":
    main()

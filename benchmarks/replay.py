"""Replay stopping and pruning rules on the recorded unpruned search, in many orders of its trials.

python -m benchmarks.replay
"""

import json
from pathlib import Path

import numpy as np

from raamil.cohort.patients import FOLDS
from raamil.nn.settings import TrainingSettings
from raamil.selection.stopping_rule import PATIENCE, trials_wanted
from raamil.training.jobs import best_epoch
from search.console import table
from search.tuning.driver import PruningRule

ORDERS = 500
Curves = dict[str, list[float]]


def stopped(fold: Curves, max_epochs: int, patience: int) -> tuple[float, int]:
    """The kept F1 and the epochs trained, had the fold been run with these limits."""
    for count in range(1, min(max_epochs, len(fold["f1"])) + 1):
        best = best_epoch(fold["f1"][:count], fold["loss"][:count])
        if count - 1 - best >= patience:
            break
    return fold["f1"][best], count


def pruned(scores: np.ndarray, rule: PruningRule) -> tuple[int, float]:
    """The folds trained and the best complete objective, for trials in this order."""
    complete: list[list[float]] = []
    folds = 0
    for trial in scores.tolist():
        count = next((count for count in range(1, FOLDS) if rule.stops(trial[:count], complete)), FOLDS)
        folds += count
        complete += [trial] * (count == FOLDS)
    return folds, max(sum(trial) / FOLDS for trial in complete)


def ended(scores: np.ndarray, fold: int, patience: int) -> tuple[int, float]:
    """The trials run, and this fold's score of the one that is kept, where the other folds decide both."""
    seen = np.delete(scores, fold, axis=1)
    count = min(int(trials_wanted(seen, patience)), len(scores))
    return count, scores[seen[:count].mean(axis=1).argmax(), fold]


def main() -> None:
    lines = Path(__file__).with_name("unpruned.jsonl").read_text().splitlines()
    trials = [json.loads(line)["folds"] for line in lines]

    def replayed(max_epochs: int, patience: int) -> np.ndarray:
        return np.array([[stopped(fold, max_epochs, patience) for fold in folds] for folds in trials])

    rows = []
    for limits in [(30, 12), (30, 10), (30, 8), (30, 6), (30, 4), (25, 8), (20, 8), (20, 6), (15, 6)]:
        f1, epochs = replayed(*limits).transpose(2, 0, 1)
        rows.append((*limits, f"{epochs.mean():.1f}", f"{f1.mean():.4f}", f"{f1.mean(axis=1).max():.4f}"))
    print(table(["max epochs", "patience", "epochs a fold", "mean objective", "best objective"], rows), end="\n\n")

    defaults, rng = TrainingSettings(), np.random.default_rng(0)
    scores = replayed(defaults.max_epochs, defaults.patience)[..., 0]
    orders, results = [rng.permutation(scores) for _ in range(ORDERS)], []
    for rule in [PruningRule(p, first, n) for first in (1, 2) for p in (25, 50, 75) for n in (3, 5)]:
        folds, best = np.array([pruned(order, rule) for order in orders]).T
        loss = (scores.mean(axis=1).max() - best).clip(0)
        figures = f"{1 - folds.mean() / scores.size:.0%}", f"{loss.mean():.4f}", f"{(loss > 1e-9).mean():.0%}"
        results.append(
            (rule.percentile, rule.min_folds, rule.min_complete, *figures, "*" if rule == PruningRule() else "")
        )
    header = ["percentile", "after folds", "after complete trials", "folds saved", "mean loss", "best lost", "in use"]
    print(table(header, results), end="\n\n")

    # The first trial has the default settings, which suit this cohort. In the other orders any trial may be first.
    from_defaults = [np.vstack([scores[:1], rng.permutation(scores[1:])]) for _ in range(ORDERS)]
    endings = []
    for patience in (0, 1, 2, 3, 4, 6, 10, len(scores)):
        means = [
            np.mean([ended(order, fold, patience) for order in each for fold in range(FOLDS)], axis=0)
            for each in (from_defaults, orders)
        ]
        cells = [cell for ran, unseen in means for cell in (f"{ran:.1f}", f"{unseen:.4f}")]
        endings.append((patience, *cells, "*" if patience == PATIENCE else ""))
    header = ["trials with no clear gain", "run", "unseen score", "run, from any first", "unseen score", "in use"]
    print(table(header, endings))


if __name__ == "__main__":
    main()

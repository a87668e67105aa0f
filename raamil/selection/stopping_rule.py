"""Ending a search that has stopped gaining. ``benchmarks.replay`` holds the evidence for the rule."""

import numpy as np

PATIENCE = 3
"""A search ends after this many trials in a row with no clear gain."""


def trials_wanted(scores: np.ndarray, patience: int = PATIENCE) -> np.ndarray:
    """How many trials the rule runs, from their (trials, folds, ...) scores so far. NaN is a fold that has none.

    A trial gains clearly if it beats the last one that did by more than the standard error of that one's folds.
    """
    bar = np.full(scores.shape[2:], -np.inf)
    wanted = np.full(scores.shape[2:], patience + 1)
    for number, folds in enumerate(scores):
        mean = folds.mean(axis=0)
        gains = (number < wanted) & (mean > bar + 1e-9)
        bar = np.where(gains, mean + folds.std(axis=0, ddof=1) / np.sqrt(len(folds)), bar)
        wanted = np.where(gains, number + 1 + patience, wanted)
    return wanted

"""When a trial is given up between folds. ``benchmarks.replay`` holds the evidence for the rule."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class PruningRule:
    """Stop a trial whose mean so far is below a percentile of the complete trials' means on the same folds."""

    percentile: float = 50
    min_folds: int = 1
    min_complete: int = 5

    def stops(self, scores: Sequence[float], complete: Sequence[Sequence[float]]) -> bool:
        if len(scores) < self.min_folds or len(complete) < self.min_complete:
            return False
        bar = np.percentile([np.mean(other[: len(scores)]) for other in complete], self.percentile)
        return bool(np.mean(scores) < bar - 1e-9)

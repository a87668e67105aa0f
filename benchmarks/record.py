"""Record an unpruned search with long trainings, for ``benchmarks.replay``. It never sees the hold-out.

python -m benchmarks.record COHORT benchmarks/unpruned.jsonl
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from joblib import Parallel, delayed
from optuna.trial import FrozenTrial, create_trial

from benchmarks.inputs import first_job
from raamil.cohort.patients import FOLDS
from raamil.features.pretrained import load_encoder
from raamil.training.jobs import FoldJob, FoldResult
from raamil.training.trainer import train_fold
from search.study.space import build_space, settings_for
from search.tuning.optuna_store import distributions, propose

TRIALS, MAX_EPOCHS, PATIENCE = 40, 30, 12


def curves(job: FoldJob) -> dict[str, list[float]]:
    result = train_fold(job, torch.device("cpu"))
    assert isinstance(result, FoldResult)
    return {
        "f1": [round(epoch.val_figures["weighted_f1"], 4) for epoch in result.history],
        "loss": [round(epoch.val_loss, 4) for epoch in result.history],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    job = first_job(arguments.data, load_encoder("dinov2-small"))
    space = build_space({"max_epochs": MAX_EPOCHS, "patience": PATIENCE})
    trials: list[FrozenTrial] = []
    with arguments.out.open("w") as out:
        while len(trials) < TRIALS:
            pair = [propose(space, trials, seed) for seed in (0, 1)] if trials else [propose(space, [], 0)]
            pair = pair[: TRIALS - len(trials)]
            jobs = [replace(job, settings=settings_for(space, v), fold=f) for v in pair for f in range(FOLDS)]
            results = Parallel(n_jobs=-1)(map(delayed(curves), jobs))
            for index, values in enumerate(pair):
                folds = results[index * FOLDS : (index + 1) * FOLDS]
                objective = float(np.mean([max(fold["f1"]) for fold in folds]))
                trials.append(create_trial(params=values, distributions=distributions(space), value=objective))
                print(json.dumps({"values": values, "folds": folds}, separators=(",", ":")), file=out, flush=True)


if __name__ == "__main__":
    main()

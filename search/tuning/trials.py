"""A study's trials as MLflow holds them."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
from mlflow.entities import Run

from raamil.cohort.patients import FOLDS
from raamil.nn.settings import TrainingSettings
from raamil.selection.optimism import Validation
from raamil.training.fitting import in_patients_order
from search.study.plan import Plan
from search.study.stored import StoredStudy
from search.tuning.fold_runs import FoldRun, finished_folds

_VALUES = "raamil.values"
_OF_RAA = {"kernel_size", "affinity_width", "gate_start", "gate_learning_rate"}


@dataclass
class Trial:
    run: Run
    number: int
    values: dict[str, Any]
    """The searched settings that acted in it."""
    settings: TrainingSettings
    folds: dict[int, FoldRun]
    state: str | None = None
    """``complete``, ``pruned`` or ``failed``; ``None`` while it is open."""
    reason: str = ""

    def __post_init__(self) -> None:
        if self.settings.model == "vanilla":
            self.values = {name: value for name, value in self.values.items() if name not in _OF_RAA}

    @property
    def scores(self) -> list[float]:
        """The objective on folds 0, 1, ... as far as they are all finished."""
        count = next((fold for fold in range(FOLDS) if fold not in self.folds), FOLDS)
        return [self.folds[fold].score for fold in range(count)]

    @property
    def has_result(self) -> bool:
        return self.state in ("complete", "pruned") and bool(self.scores)

    @property
    def objective(self) -> float:
        return sum(self.scores) / len(self.scores)

    def validations(self) -> list[Validation]:
        return [self.folds[fold].validation() for fold in range(FOLDS)]

    def out_of_fold(self, plan: Plan) -> np.ndarray:
        """A complete trial's outputs for ``plan.development``, each from the fold that did not train on them."""
        return in_patients_order([self.folds[fold].kept_outputs() for fold in range(FOLDS)], plan.folds)


def trial_params(study: StoredStudy, trial: Trial) -> dict[str, object]:
    return {"trial": trial.number, **trial.settings.params, "seed": study.plan.options.seed}


def start_trial(study: StoredStudy, number: int, values: dict[str, Any]) -> Trial:
    run = study.start("trial", f"trial {number}", {_VALUES: json.dumps({"number": number, "values": values})})
    return Trial(run, number, values, study.plan.settings(values), {})


def stored_trials(study: StoredStudy) -> list[Trial]:
    folds = finished_folds(study)
    trials = []
    for run in study.runs("trial"):
        stored = json.loads(run.data.tags[_VALUES])
        values = stored["values"]
        trial = Trial(run, stored["number"], values, study.plan.settings(values), folds[run.info.run_id])
        trial.state = run.data.tags.get("state")
        trial.reason = run.data.tags.get("reason", "")
        trials.append(trial)
    return sorted(trials, key=lambda trial: trial.number)


def ranked(trials: list[Trial]) -> list[Trial]:
    """The complete trials, best first. A tie goes to the earlier one."""
    complete = [trial for trial in trials if trial.state == "complete" and len(trial.folds) == FOLDS]
    return sorted(complete, key=lambda trial: (-round(trial.objective, 9), trial.number))

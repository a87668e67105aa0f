"""The baselines, trained on the study's own folds before the hold-out is opened."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial

import numpy as np
from mlflow.entities import Run

from raamil.cohort.patients import FOLDS
from raamil.ensemble import Ensemble
from raamil.nn.bag import Bag
from raamil.stats.optimism import Validation
from raamil.training.jobs import Diverged, FoldJob
from raamil.training.linear import LinearBaseline, fit_logistic, fit_majority, mean_token
from search import console
from search.command_text import command
from search.stores.tracking import DamagedArtifact, checksum
from search.study.stored import StoredStudy
from search.tuning.fold_runs import WEIGHTS, Jobs, finished_folds, log_cross_validation, log_fold
from search.tuning.trials import Trial
from search.workers.fold_queue import FoldQueue, Outcome

_LINEAR = {"logistic": fit_logistic, "majority": fit_majority}
_ABLATES = "ablation_of_trial"

Predictor = Callable[[Bag], np.ndarray]
"""A patient's bag to class probabilities."""


def train_baselines(
    study: StoredStudy, winner: Trial, jobs: Jobs, queue: FoldQueue
) -> dict[str, tuple[Run, list[Validation]]]:
    """Each baseline's finished run and its validation predictions. What is stored already is not redone."""
    trained = {}
    if winner.settings.model == "raa" and (vanilla := _train_vanilla(study, winner, jobs, queue)):
        trained["vanilla"] = vanilla
    features = np.array([mean_token(jobs.cache.bag(bag.keys)) for bag in jobs.bags])
    truth, folds = np.array([bag.label for bag in jobs.bags]), np.array([bag.fold for bag in jobs.bags])
    for name, fit in _LINEAR.items():
        run = _find(study, name, winner.number) or study.start("baseline", name, {"model": name})
        stored = _linear(study, run)
        model = stored or fit(features, truth, folds)
        by_fold = [everyone[folds == fold] for fold, everyone in enumerate(model.by_fold(features))]
        if stored is None:
            study.tracker.reopen(run)
            study.tracker.put(run, {WEIGHTS: model.to_bytes()})
            study.tracker.log(run, tags={f"sha256.{WEIGHTS}": checksum(model.to_bytes())})
            log_cross_validation(study, run, by_fold)
            study.tracker.finish(run)
        trained[name] = (
            run,
            [Validation(truth[folds == f], p[None], np.zeros((1, len(p)))) for f, p in enumerate(by_fold)],
        )
    return trained


def _train_vanilla(
    study: StoredStudy, winner: Trial, jobs: Jobs, queue: FoldQueue
) -> tuple[Run, list[Validation]] | None:
    settings, tracker = replace(winner.settings, model="vanilla"), study.tracker
    run = _find(study, "vanilla", winner.number)
    run = run or study.start("baseline", "vanilla", {"model": "vanilla", _ABLATES: winner.number})
    if run.info.status == "FAILED":
        return None
    folds = {number: fold for number, fold in finished_folds(study)[run.info.run_id].items() if fold.keep_if_intact()}
    if run.info.status == "FINISHED" and len(folds) == FOLDS:
        return run, [folds[fold].validation() for fold in range(FOLDS)]

    console.say(f"Training vanilla MIL with the settings of trial {winner.number}.")
    params, failures = asdict(settings) | {"seed": study.plan.seed}, list[str]()
    tracker.reopen(run)
    tracker.log(run, params=params)

    def on_fold(job: FoldJob, outcome: Outcome) -> None:
        if isinstance(outcome, Diverged):
            failures.append(outcome.reason)
        else:
            folds[job.fold] = log_fold(study, run, job, outcome, params)

    for job in [jobs.job(settings, fold) for fold in range(FOLDS) if fold not in folds]:
        queue.add(job, partial(on_fold, job))
    while len(folds) + len(failures) < FOLDS:
        queue.advance()
    if failures:
        console.warn(f"Vanilla MIL diverged, and is left out of the comparison. {failures[0]}")
        tracker.log(run, tags={"reason": failures[0]})
        tracker.finish(run, "FAILED")
        return None
    tracker.put(run, {f"fold-{number}/{WEIGHTS}": fold.read(WEIGHTS) for number, fold in folds.items()})
    log_cross_validation(study, run, [folds[fold].kept_probabilities() for fold in range(FOLDS)])
    tracker.finish(run)
    return run, [folds[fold].validation() for fold in range(FOLDS)]


def _stored(study: StoredStudy, name: str, trial: int) -> LinearBaseline | list[bytes] | None:
    """A finished baseline's weights, or ``None`` if any are missing or damaged."""
    run = _find(study, name, trial)
    if run is None or run.info.status != "FINISHED":
        return None
    if name in _LINEAR:
        return _linear(study, run)
    folds = finished_folds(study)[run.info.run_id]
    with suppress(KeyError, DamagedArtifact):
        return [folds[fold].read(WEIGHTS) for fold in range(FOLDS)]
    return None


def baselines_intact(study: StoredStudy, trial: int, names: Sequence[str]) -> bool:
    return all(_stored(study, name, trial) for name in names)


def baseline_predictors(
    study: StoredStudy, trial: int, names: Sequence[str], champion: Ensemble
) -> dict[str, Predictor]:
    """The baselines that were fixed with this model. Like it, each averages its five folds."""
    predictors: dict[str, Predictor] = {}
    for name in names:
        weights = _stored(study, name, trial)
        if weights is None:
            advice = f"{command('run')} restores them."
            raise DamagedArtifact(f"The {name} baseline's weights are missing or damaged. {advice}")
        if isinstance(weights, LinearBaseline):
            predictors[name] = partial(_predict_linear, weights)
        else:
            settings = replace(champion.settings, model="vanilla")
            vanilla = Ensemble(champion.tokeniser, settings, champion.classes, weights)
            predictors[name] = partial(_predict_mil, vanilla)
    return predictors


def _predict_linear(model: LinearBaseline, bag: Bag) -> np.ndarray:
    return model.by_fold(mean_token(bag)[None]).mean(axis=0)[0]


def _predict_mil(model: Ensemble, bag: Bag) -> np.ndarray:
    return np.array(list(model.from_bag(bag).probabilities.values()))


def _linear(study: StoredStudy, run: Run) -> LinearBaseline | None:
    if run.info.status == "FINISHED":
        with suppress(DamagedArtifact):
            return LinearBaseline.from_bytes(study.tracker.get(run, WEIGHTS, run.data.tags[f"sha256.{WEIGHTS}"]))
    return None


def _find(study: StoredStudy, name: str, trial: int) -> Run | None:
    for run in study.runs("baseline"):
        if run.data.tags["model"] == name and run.data.tags.get(_ABLATES, str(trial)) == str(trial):
            return run
    return None

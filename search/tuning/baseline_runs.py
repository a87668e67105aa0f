"""The baselines, trained on the study's own folds before the hold-out is opened."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial

import numpy as np
from mlflow.entities import Run

from raamil.cohort.patients import FOLDS
from raamil.ensemble import Ensemble
from raamil.features.tiles import SourceFile
from raamil.features.tokeniser import Tokeniser
from raamil.nn.bag import Bag
from raamil.nn.settings import TrainingSettings
from raamil.stats.optimism import Validation
from raamil.training.jobs import Diverged, FoldJob
from raamil.training.linear import LinearBaseline, fit_logistic, fit_majority
from search import console
from search.command_text import command
from search.stores.tracking import DamagedArtifact, checksum
from search.study.stored import StoredStudy
from search.tuning.baselines import LINEAR, baseline_names, linear_features, network_baseline, shares_tokens
from search.tuning.fold_runs import WEIGHTS, Jobs, finished_folds, log_cross_validation, log_fold
from search.tuning.trials import Trial
from search.workers.fold_queue import FoldQueue, Outcome

_ABLATES = "ablation_of_trial"

Trained = tuple[Run, list[Validation]]
Predictor = Callable[[Sequence[SourceFile], Bag], np.ndarray]
"""A patient's files, and their bag under the study's view, to class probabilities."""


def train_baselines(study: StoredStudy, winner: Trial, jobs: Jobs, queue: FoldQueue) -> dict[str, Trained]:
    """Each baseline's finished run and its validation predictions. What is stored already is not redone."""
    trained = {}
    for name in baseline_names(study.plan, winner.settings):
        if name in LINEAR:
            trained[name] = _train_linear(study, name, winner, jobs)
        elif network := _train_network(study, name, winner, jobs, queue):
            trained[name] = network
    return trained


def _train_linear(study: StoredStudy, name: str, winner: Trial, jobs: Jobs) -> Trained:
    run = _find(study, name, winner.number) or study.start("baseline", name, {"model": name})
    features = jobs.summaries if name == "linear" else jobs.mean_tokens
    stored, fit = _linear(study, run), fit_majority if name == "majority" else fit_logistic
    model = stored or (jobs.linear if name == "linear" else fit(features, jobs.truth, jobs.folds))
    by_fold = [everyone[jobs.folds == fold] for fold, everyone in enumerate(model.by_fold(features))]
    if stored is None:
        study.tracker.reopen(run)
        study.tracker.put(run, {WEIGHTS: model.to_bytes()})
        study.tracker.log(run, tags={f"sha256.{WEIGHTS}": checksum(model.to_bytes())})
        log_cross_validation(study, run, by_fold)
        study.tracker.finish(run)
    return run, [Validation.without_epochs(jobs.truth[jobs.folds == fold], own) for fold, own in enumerate(by_fold)]


def _train_network(study: StoredStudy, name: str, winner: Trial, jobs: Jobs, queue: FoldQueue) -> Trained | None:
    settings, tokeniser = network_baseline(name, study.plan, winner.settings, jobs.tokeniser)
    jobs = jobs if tokeniser is jobs.tokeniser else Jobs(study.plan, tokeniser)
    tracker, ablation = study.tracker, {_ABLATES: winner.number} if name == "vanilla" else {}
    run = _find(study, name, winner.number) or study.start("baseline", name, {"model": name, **ablation})
    if run.info.status == "FAILED":
        return None
    folds = {number: fold for number, fold in finished_folds(study)[run.info.run_id].items() if fold.keep_if_intact()}
    if run.info.status == "FINISHED" and len(folds) == FOLDS:
        return run, [folds[fold].validation() for fold in range(FOLDS)]

    what = f"vanilla MIL with the settings of trial {winner.number}" if ablation else "the paper's recipe"
    console.say(f"Training {what}.")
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
        console.warn(f"The {name} baseline diverged, and is left out of the comparison. {failures[0]}")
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
    if name in LINEAR:
        return _linear(study, run)
    folds = finished_folds(study)[run.info.run_id]
    with suppress(KeyError, DamagedArtifact):
        return [folds[fold].read(WEIGHTS) for fold in range(FOLDS)]
    return None


def baselines_intact(study: StoredStudy, trial: int, names: Sequence[str]) -> bool:
    return all(_stored(study, name, trial) for name in names)


def baseline_predictors(
    study: StoredStudy, trial: int, names: Sequence[str], champion: TrainingSettings, tokeniser: Tokeniser
) -> dict[str, Predictor]:
    """The baselines that were fixed with this model. Like it, each averages its five folds."""
    predictors: dict[str, Predictor] = {}
    for name in names:
        weights = _stored(study, name, trial)
        if weights is None:
            advice = f"{command('run')} restores them."
            raise DamagedArtifact(f"The {name} baseline's weights are missing or damaged. {advice}")
        if isinstance(weights, LinearBaseline):
            predictors[name] = _linear_predictor(name, weights, tokeniser)
        else:
            settings, own = network_baseline(name, study.plan, champion, tokeniser)
            model = Ensemble(own, settings, study.plan.classes, weights)
            predictors[name] = partial(_predict_network, model, None if shares_tokens(own, tokeniser) else own)
    return predictors


def _linear_predictor(name: str, model: LinearBaseline, tokeniser: Tokeniser) -> Predictor:
    return lambda _, bag: model.by_fold(linear_features(name, tokeniser, bag)[None]).mean(axis=0)[0]


def _predict_network(model: Ensemble, own: Tokeniser | None, files: Sequence[SourceFile], bag: Bag) -> np.ndarray:
    bag = bag if own is None else own.bag(files)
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

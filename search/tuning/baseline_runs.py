"""A study's baselines as MLflow runs. What is stored is not trained again.

A network has a run for each fold, as a trial has. A member with no epochs keeps all five folds in
the baseline run's own files. Both are read as a ``Trained``.
"""

from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np
import safetensors.torch
import torch
from mlflow.entities import Run

from raamil.cohort.patients import FOLDS
from raamil.ensemble import Ensemble
from raamil.errors import SearchFailed
from raamil.features.tokeniser import Tokeniser
from raamil.members import members
from raamil.members.member import FittedMember
from raamil.outcomes.table import PredictionTable
from raamil.selection.optimism import Validation
from raamil.training.fitting import fit_folds
from raamil.training.jobs import Diverged, FoldJob, Partner
from search import console
from search.command_text import command
from search.stores.tracking import DamagedArtifact, checksum
from search.study.stored import StoredStudy
from search.tuning.baselines import Baseline, partners_of
from search.tuning.fold_runs import PREDICTIONS, WEIGHTS, finished_folds, log_cross_validation, log_fold
from search.tuning.jobs import Jobs
from search.workers.fold_queue import FoldQueue, Outcome

_ABLATES = "ablation_of_trial"


@dataclass(frozen=True)
class Trained:
    baseline: Baseline
    run: Run
    weights: list[bytes]
    validations: list[Validation]


def find_baseline(study: StoredStudy, baseline: Baseline) -> Trained | None:
    """``None`` unless it is finished, and its files are whole."""
    run = _run_of(study, baseline)
    if run is None or run.info.status != "FINISHED":
        return None
    try:
        if not members()[baseline.blend.lead].is_network:
            return _read_fitted(study, baseline, run)
        finished = finished_folds(study, run)[run.info.run_id]
        folds = [finished[fold] for fold in range(FOLDS)]
        weights = [fold.weights() for fold in folds]
        return Trained(baseline, run, weights, [fold.validation() for fold in folds])
    except (DamagedArtifact, LookupError, ValueError):  # A table of predictions has no checksum.
        return None


def stored_baseline(study: StoredStudy, baseline: Baseline) -> Trained:
    if trained := find_baseline(study, baseline):
        return trained
    cause = f"The {baseline.name} baseline's files are missing or damaged"
    raise DamagedArtifact(f"{cause}. {command('run')} restores them.")


def train_baseline(study: StoredStudy, baseline: Baseline, jobs: Jobs, queue: FoldQueue) -> Trained | None:
    """``None`` if its training diverged."""
    if trained := find_baseline(study, baseline):
        return trained
    ablation = {} if baseline.ablates is None else {_ABLATES: baseline.ablates}
    tags = {"model": baseline.name, **ablation}
    run = _run_of(study, baseline) or study.start("baseline", baseline.name, tags)
    if run.info.status == "FAILED":
        return None
    study.tracker.reopen(run)
    if members()[baseline.blend.lead].is_network:
        outputs = _train_network(study, baseline, run, jobs, queue)
    else:
        outputs = _fit(study, baseline, run, jobs)
    if outputs is None:
        study.tracker.finish(run, "FAILED")
        return None
    log_cross_validation(study, run, outputs)
    study.tracker.finish(run)
    return stored_baseline(study, baseline)


def train_partners(study: StoredStudy, jobs: Jobs, queue: FoldQueue) -> dict[str, list[Partner]]:
    """The members that the trials are blended with. Each is a baseline too."""
    partners = {}
    for baseline in partners_of(study.plan):
        if (trained := train_baseline(study, baseline, jobs, queue)) is None:
            raise SearchFailed(f"The member {baseline.name} diverged, and every trial needs it.")
        outputs = [fold.kept for fold in trained.validations]
        partners[baseline.name] = list(map(Partner, trained.weights, outputs))
    return partners


def baseline_model(study: StoredStudy, baseline: Baseline, tokeniser: Tokeniser) -> Ensemble:
    """Like the champion, it averages its five folds."""
    weights = stored_baseline(study, baseline).weights
    return Ensemble(tokeniser, baseline.settings, study.plan.outcome, weights, blend=baseline.blend)


def _fit(study: StoredStudy, baseline: Baseline, run: Run, jobs: Jobs) -> list[np.ndarray]:
    """Store the weights, and give each fold's outputs."""
    member = cast(type[FittedMember], members()[baseline.name])
    console.say(f"Fitting {member.words(baseline.settings, type(study.plan.outcome)).phrase}.")
    by_fold, outputs = fit_folds(member, jobs.cases, jobs.truth, jobs.folds, study.plan.outcome)
    states = [each.state() for each in by_fold]
    stacked = {key: torch.stack([state[key] for state in states]) for key in states[0]}
    content = safetensors.torch.save(stacked)
    study.tracker.put(run, {WEIGHTS: content})
    study.tracker.log(run, tags={f"sha256.{WEIGHTS}": checksum(content)})
    return [outputs[jobs.folds == fold] for fold in range(FOLDS)]


def _read_fitted(study: StoredStudy, baseline: Baseline, run: Run) -> Trained | None:
    plan = study.plan
    content = study.tracker.get(run, WEIGHTS, run.data.tags[f"sha256.{WEIGHTS}"])
    stacked = safetensors.torch.load(content)
    table = PredictionTable.from_csv(plan.outcome, study.tracker.get(run, PREDICTIONS))
    folds = np.array(table.extras["fold"], int)
    if sorted(folds) != sorted(plan.folds):
        return None
    weights = []
    validations = []
    for fold in range(FOLDS):
        weights.append(safetensors.torch.save({key: each[fold] for key, each in stacked.items()}))
        truth = plan.outcome.truth(plan.validation(fold))
        validations.append(Validation.without_epochs(truth, table.outputs[folds == fold]))
    return Trained(baseline, run, weights, validations)


def _train_network(
    study: StoredStudy, baseline: Baseline, run: Run, jobs: Jobs, queue: FoldQueue
) -> list[np.ndarray] | None:
    """Train the folds that are missing, and give each fold's outputs, unless one diverges."""
    finished = finished_folds(study, run)[run.info.run_id]
    folds = {number: fold for number, fold in finished.items() if fold.keep_if_intact()}
    every_job = [jobs.job(baseline.settings, fold, baseline.blend) for fold in range(FOLDS)]
    what = members()[baseline.blend.lead].words(baseline.settings, type(study.plan.outcome)).phrase
    whose = "" if baseline.ablates is None else f" with the settings of trial {baseline.ablates}"
    console.say(f"Training {what}{whose}.")
    params = every_job[0].settings.params | {"seed": study.plan.options.seed}
    failures: list[str] = []
    study.tracker.log(run, params=params)

    def on_fold(job: FoldJob, outcome: Outcome) -> None:
        if isinstance(outcome, Diverged):
            failures.append(outcome.reason)
        else:
            folds[job.fold] = log_fold(study, run, job, outcome, params)

    for job in every_job:
        if job.fold not in folds:
            queue.add(job, partial(on_fold, job))
    while len(folds) + len(failures) < FOLDS:
        queue.advance()
    if failures:
        console.warn(f"The {baseline.name} baseline diverged, and is left out of the comparison. {failures[0]}")
        study.tracker.log(run, tags={"reason": failures[0]})
        return None
    study.tracker.put(run, {f"fold-{each.fold}/{WEIGHTS}": each.weights() for each in folds.values()})
    return [folds[number].kept_outputs() for number in range(FOLDS)]


def _run_of(study: StoredStudy, baseline: Baseline) -> Run | None:
    ablates = None if baseline.ablates is None else str(baseline.ablates)
    for run in study.runs("baseline"):
        if (run.data.tags["model"], run.data.tags.get(_ABLATES)) == (baseline.name, ablates):
            return run
    return None

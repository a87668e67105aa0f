"""Training a study's baselines as MLflow runs, before the hold-out is opened. What is stored is not done again."""

from collections.abc import Sequence
from contextlib import suppress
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
from raamil.stats.optimism import Validation
from raamil.tables.predictions import PredictionTable
from raamil.training.fitting import fit_folds, out_of_fold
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
    validations: list[Validation]
    """By fold, as is ``kept``."""
    kept: list[np.ndarray]
    """The stored models' probabilities for their validation patients."""


def train_baseline(study: StoredStudy, baseline: Baseline, jobs: Jobs, queue: FoldQueue) -> Trained | None:
    """``None`` if its training diverged."""
    ablation = {} if baseline.ablates is None else {_ABLATES: baseline.ablates}
    run = _find(study, baseline) or study.start("baseline", baseline.name, {"model": baseline.name, **ablation})
    if members()[baseline.blend.lead].is_network:
        return _train_network(study, baseline, run, jobs, queue)
    return _fit(study, baseline, run, jobs)


def train_partners(study: StoredStudy, jobs: Jobs, queue: FoldQueue) -> dict[str, list[Partner]]:
    """The members that the trials are blended with. Each is a baseline too."""
    partners = {}
    for baseline in partners_of(study.plan):
        if (trained := train_baseline(study, baseline, jobs, queue)) is None:
            raise SearchFailed(f"The member {baseline.name} diverged, and every trial needs it.")
        partners[baseline.name] = list(map(Partner, _required(study, baseline), trained.kept))
    return partners


def baseline_model(study: StoredStudy, baseline: Baseline, tokeniser: Tokeniser) -> Ensemble:
    """Like the champion, it averages its five folds."""
    return Ensemble(tokeniser, baseline.settings, study.plan.classes, _required(study, baseline), blend=baseline.blend)


def stored_validations(study: StoredStudy, baseline: Baseline) -> list[Validation]:
    """A finished baseline's, by fold."""
    run = _find(study, baseline)
    assert run is not None
    if members()[baseline.blend.lead].is_network:
        folds = finished_folds(study)[run.info.run_id]
        return [folds[fold].validation() for fold in range(FOLDS)]
    table = PredictionTable.from_csv(study.tracker.get(run, PREDICTIONS))
    in_fold = np.array(table.extras["fold"], int) == np.arange(FOLDS)[:, None]
    return [Validation.without_epochs(table.truth[own], table.probabilities[own]) for own in in_fold]


def baselines_intact(study: StoredStudy, baselines: Sequence[Baseline]) -> bool:
    return all(_checkpoints(study, baseline) for baseline in baselines)


def _fit(study: StoredStudy, baseline: Baseline, run: Run, jobs: Jobs) -> Trained:
    member = cast(type[FittedMember], members()[baseline.name])
    if stored := _checkpoints(study, baseline):
        by_fold = [member.restored(safetensors.torch.load(each), jobs.setup(baseline.settings)) for each in stored]
        probabilities = out_of_fold(by_fold, jobs.cases, jobs.folds)
    else:
        console.say(f"Fitting {member.words(baseline.settings).phrase}.")
        by_fold, probabilities = fit_folds(member, jobs.cases, jobs.truth, jobs.folds, len(study.plan.classes))
    kept = [probabilities[jobs.folds == fold] for fold in range(FOLDS)]
    if not stored:
        states = [each.state() for each in by_fold]
        content = safetensors.torch.save({key: torch.stack([state[key] for state in states]) for key in states[0]})
        study.tracker.reopen(run)
        study.tracker.put(run, {WEIGHTS: content})
        study.tracker.log(run, tags={f"sha256.{WEIGHTS}": checksum(content)})
        log_cross_validation(study, run, kept)
        study.tracker.finish(run)
    validations = [Validation.without_epochs(jobs.truth[jobs.folds == fold], own) for fold, own in enumerate(kept)]
    return Trained(baseline, run, validations, kept)


def _train_network(study: StoredStudy, baseline: Baseline, run: Run, jobs: Jobs, queue: FoldQueue) -> Trained | None:
    if run.info.status == "FAILED":
        return None
    tracker = study.tracker
    folds = {number: fold for number, fold in finished_folds(study)[run.info.run_id].items() if fold.keep_if_intact()}

    def trained() -> Trained:
        in_order = [folds[number] for number in range(FOLDS)]
        return Trained(baseline, run, [f.validation() for f in in_order], [f.kept_probabilities() for f in in_order])

    if run.info.status == "FINISHED" and len(folds) == FOLDS:
        return trained()
    every_job = [jobs.job(baseline.settings, fold, baseline.blend) for fold in range(FOLDS)]
    what = members()[baseline.blend.lead].words(baseline.settings).phrase
    whose = "" if baseline.ablates is None else f" with the settings of trial {baseline.ablates}"
    console.say(f"Training {what}{whose}.")
    params = every_job[0].settings.params | {"seed": study.plan.seed}
    failures: list[str] = []
    tracker.reopen(run)
    tracker.log(run, params=params)

    def on_fold(job: FoldJob, outcome: Outcome) -> None:
        if isinstance(outcome, Diverged):
            failures.append(outcome.reason)
        else:
            folds[job.fold] = log_fold(study, run, job, outcome, params)

    for job in [job for job in every_job if job.fold not in folds]:
        queue.add(job, partial(on_fold, job))
    while len(folds) + len(failures) < FOLDS:
        queue.advance()
    if failures:
        console.warn(f"The {baseline.name} baseline diverged, and is left out of the comparison. {failures[0]}")
        tracker.log(run, tags={"reason": failures[0]})
        tracker.finish(run, "FAILED")
        return None
    result = trained()
    tracker.put(run, {f"fold-{number}/{WEIGHTS}": fold.read(WEIGHTS) for number, fold in folds.items()})
    log_cross_validation(study, run, result.kept)
    tracker.finish(run)
    return result


def _checkpoints(study: StoredStudy, baseline: Baseline) -> list[bytes]:
    """A finished baseline's, one for each fold. There are none if any is missing or damaged."""
    run = _find(study, baseline)
    if run is not None and run.info.status == "FINISHED":
        with suppress(KeyError, DamagedArtifact):
            if members()[baseline.blend.lead].is_network:
                folds = finished_folds(study)[run.info.run_id]
                return [folds[fold].read(WEIGHTS) for fold in range(FOLDS)]
            stack = safetensors.torch.load(study.tracker.get(run, WEIGHTS, run.data.tags[f"sha256.{WEIGHTS}"]))
            return [safetensors.torch.save({key: each[fold] for key, each in stack.items()}) for fold in range(FOLDS)]
    return []


def _required(study: StoredStudy, baseline: Baseline) -> list[bytes]:
    if checkpoints := _checkpoints(study, baseline):
        return checkpoints
    raise DamagedArtifact(
        f"The {baseline.name} baseline's weights are missing or damaged. {command('run')} restores them."
    )


def _find(study: StoredStudy, baseline: Baseline) -> Run | None:
    ablates = None if baseline.ablates is None else str(baseline.ablates)
    for run in study.runs("baseline"):
        if (run.data.tags["model"], run.data.tags.get(_ABLATES)) == (baseline.name, ablates):
            return run
    return None

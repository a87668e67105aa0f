"""Training a study's baselines as MLflow runs, before the hold-out is opened. What is stored is not done again."""

from collections.abc import Sequence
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
from raamil.selection.optimism import Validation
from raamil.training.fitting import fit_folds
from raamil.training.jobs import Diverged, FoldJob, Partner
from search import console
from search.command_text import command
from search.stores.tracking import DamagedArtifact, checksum
from search.study.stored import StoredStudy
from search.tuning.baselines import Baseline, partners_of
from search.tuning.fold_runs import PREDICTIONS, WEIGHTS, FoldRun, finished_folds, log_cross_validation, log_fold
from search.tuning.jobs import Jobs
from search.workers.fold_queue import FoldQueue, Outcome

_ABLATES = "ablation_of_trial"


@dataclass(frozen=True)
class FittedFold:
    """One fold of a member with no epochs, read like a ``FoldRun``. All five are in the baseline run's own files."""

    study: StoredStudy
    run: Run
    fold: int

    def weights(self) -> bytes:
        content = self.study.tracker.get(self.run, WEIGHTS, self.run.data.tags[f"sha256.{WEIGHTS}"])
        return safetensors.torch.save({key: each[self.fold] for key, each in safetensors.torch.load(content).items()})

    def kept_outputs(self) -> np.ndarray:
        outputs, extras = self.study.plan.outcome.from_csv(self.study.tracker.get(self.run, PREDICTIONS))
        return outputs[np.array(extras["fold"], int) == self.fold]

    def validation(self) -> Validation:
        plan = self.study.plan
        return Validation.without_epochs(plan.outcome.truth(plan.validation(self.fold)), self.kept_outputs())


@dataclass(frozen=True)
class Trained:
    baseline: Baseline
    run: Run
    folds: Sequence[FoldRun | FittedFold]


def train_baseline(study: StoredStudy, baseline: Baseline, jobs: Jobs, queue: FoldQueue) -> Trained | None:
    """``None`` if its training diverged."""
    ablation = {} if baseline.ablates is None else {_ABLATES: baseline.ablates}
    run = _find(study, baseline) or study.start("baseline", baseline.name, {"model": baseline.name, **ablation})
    if members()[baseline.blend.lead].is_network:
        if not _train_network(study, baseline, run, jobs, queue):
            return None
    elif not _is_intact(study, baseline):
        _fit(study, baseline, run, jobs)
    return Trained(baseline, run, _folds(study, baseline))


def train_partners(study: StoredStudy, jobs: Jobs, queue: FoldQueue) -> dict[str, list[Partner]]:
    """The members that the trials are blended with. Each is a baseline too."""
    partners = {}
    for baseline in partners_of(study.plan):
        if (trained := train_baseline(study, baseline, jobs, queue)) is None:
            raise SearchFailed(f"The member {baseline.name} diverged, and every trial needs it.")
        partners[baseline.name] = [Partner(fold.weights(), fold.kept_outputs()) for fold in trained.folds]
    return partners


def baseline_model(study: StoredStudy, baseline: Baseline, tokeniser: Tokeniser) -> Ensemble:
    """Like the champion, it averages its five folds."""
    checkpoints = stored_weights(study, baseline)
    return Ensemble(tokeniser, baseline.settings, study.plan.outcome, checkpoints, blend=baseline.blend)


def stored_weights(study: StoredStudy, baseline: Baseline) -> list[bytes]:
    """By fold."""
    if not _is_intact(study, baseline):
        raise DamagedArtifact(
            f"The {baseline.name} baseline's weights are missing or damaged. {command('run')} restores them."
        )
    return [fold.weights() for fold in _folds(study, baseline)]


def stored_validations(study: StoredStudy, baseline: Baseline) -> list[Validation]:
    """A finished baseline's, by fold."""
    return [fold.validation() for fold in _folds(study, baseline)]


def baselines_intact(study: StoredStudy, baselines: Sequence[Baseline]) -> bool:
    return all(_is_intact(study, baseline) for baseline in baselines)


def _fit(study: StoredStudy, baseline: Baseline, run: Run, jobs: Jobs) -> None:
    member = cast(type[FittedMember], members()[baseline.name])
    console.say(f"Fitting {member.words(baseline.settings).phrase}.")
    by_fold, outputs = fit_folds(member, jobs.cases, jobs.truth, jobs.folds, study.plan.outcome)
    states = [each.state() for each in by_fold]
    content = safetensors.torch.save({key: torch.stack([state[key] for state in states]) for key in states[0]})
    study.tracker.reopen(run)
    study.tracker.put(run, {WEIGHTS: content})
    study.tracker.log(run, tags={f"sha256.{WEIGHTS}": checksum(content)})
    log_cross_validation(study, run, [outputs[jobs.folds == fold] for fold in range(FOLDS)])
    study.tracker.finish(run)


def _train_network(study: StoredStudy, baseline: Baseline, run: Run, jobs: Jobs, queue: FoldQueue) -> bool:
    """Train the folds that are missing, and say whether all five are there."""
    if run.info.status == "FAILED":
        return False
    tracker = study.tracker
    folds = {number: fold for number, fold in finished_folds(study)[run.info.run_id].items() if fold.keep_if_intact()}
    if run.info.status == "FINISHED" and len(folds) == FOLDS:
        return True
    every_job = [jobs.job(baseline.settings, fold, baseline.blend) for fold in range(FOLDS)]
    what = members()[baseline.blend.lead].words(baseline.settings).phrase
    whose = "" if baseline.ablates is None else f" with the settings of trial {baseline.ablates}"
    console.say(f"Training {what}{whose}.")
    params = every_job[0].settings.params | {"seed": study.plan.options.seed}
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
        return False
    tracker.put(run, {f"fold-{number}/{WEIGHTS}": fold.weights() for number, fold in folds.items()})
    log_cross_validation(study, run, [folds[number].kept_outputs() for number in range(FOLDS)])
    tracker.finish(run)
    return True


def _folds(study: StoredStudy, baseline: Baseline) -> Sequence[FoldRun | FittedFold]:
    """A finished baseline's, in order."""
    run = _find(study, baseline)
    assert run is not None
    if not members()[baseline.blend.lead].is_network:
        return [FittedFold(study, run, fold) for fold in range(FOLDS)]
    finished = finished_folds(study)[run.info.run_id]
    return [finished[fold] for fold in range(FOLDS)]


def _is_intact(study: StoredStudy, baseline: Baseline) -> bool:
    run = _find(study, baseline)
    if run is None or run.info.status != "FINISHED":
        return False
    try:
        folds = _folds(study, baseline)
        return all(
            fold.weights() and len(fold.kept_outputs()) == len(study.plan.validation(fold.fold)) for fold in folds
        )
    except (DamagedArtifact, LookupError, ValueError):  # A table of predictions has no checksum.
        return False


def _find(study: StoredStudy, baseline: Baseline) -> Run | None:
    ablates = None if baseline.ablates is None else str(baseline.ablates)
    for run in study.runs("baseline"):
        if (run.data.tags["model"], run.data.tags.get(_ABLATES)) == (baseline.name, ablates):
            return run
    return None

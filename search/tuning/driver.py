"""The search loop: ask Optuna, keep the workers busy with folds, prune, and tell Optuna.

Only the driver writes to the stores, and MLflow is written first. After a kill, Optuna is brought
into line with what the runs say.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile

import numpy as np

from raamil.cohort.patients import FOLDS
from raamil.selection.stopping_rule import PATIENCE, trials_wanted
from raamil.training.jobs import Diverged, FoldJob
from search import console
from search.study.options import DEFAULT_TRIALS
from search.study.stored import TRIALS_STARTED, StoredStudy
from search.tuning.fold_runs import log_cross_validation, log_fold
from search.tuning.jobs import Jobs
from search.tuning.optuna_store import OptunaStudy, distributions, propose
from search.tuning.trials import Trial, ranked, start_trial, stored_trials, trial_params
from search.workers.fold_queue import FoldQueue, Lost, Outcome, machine_failure

MOST_OPEN_TRIALS = 8
"""TPE draws at random until ten trials have ended, and learns only from those that have. With every trial started
at once, it would choose none."""
MOST_UNCHECKED_CRASHES = 3
"""While no fold has ever finished, this many crashed trials point to the machine, and the run stops."""
FOLDS_DONE, MEAN_SO_FAR = "folds", "mean_{}_so_far"
STANDING = "standing"
"""The tag that the ranked table shows: a trial's state, or that it is the champion."""


@dataclass(frozen=True)
class PruningRule:
    """Stop a trial whose mean so far is below a percentile of the complete trials' means on the same folds.

    ``benchmarks.replay`` holds the evidence for the rule.
    """

    percentile: float = 50
    min_folds: int = 1
    min_complete: int = 5

    def stops(self, scores: Sequence[float], complete: Sequence[Sequence[float]]) -> bool:
        if len(scores) < self.min_folds or len(complete) < self.min_complete:
            return False
        bar = np.percentile([np.mean(other[: len(scores)]) for other in complete], self.percentile)
        return bool(np.mean(scores) < bar - 1e-9)


_RULE = PruningRule()


class Driver:
    def __init__(self, study: StoredStudy, optuna_study: OptunaStudy, jobs: Jobs, queue: FoldQueue) -> None:
        self._study = study
        self._optuna = optuna_study
        self._jobs = jobs
        self._queue = queue
        self._trials = {trial.number: trial for trial in stored_trials(study)}
        self._started = len(optuna_study.trials())
        self._total = max(study.request.trials, self._started)
        self._in_flight: set[tuple[int, int]] = set()
        self._crashes = 0
        self._clock = time.monotonic()
        self._folds_trained = 0

    def search(self, timeout: float | None) -> None:
        """Run until the study has its trials. After ``timeout`` seconds, only finish those begun."""
        deadline = self._clock + (math.inf if timeout is None else timeout)
        self._resume()
        self._follow_the_gains(deadline)
        self._stop_asking_after(deadline)
        while self._open() or self._started < self._total:
            while self._queue.has_room() and (work := self._next_fold()):
                self._train(*work)
                self._stop_asking_after(deadline)
            self._queue.advance()
            self._stop_asking_after(deadline)
            for trial in self._open():
                self._judge(trial)
            self._follow_the_gains(deadline)
        if self._study.request.until_no_gain and self._study.request.trials <= self._started < DEFAULT_TRIALS:
            console.say(
                f"The search ends after {self._started} trials: the last {PATIENCE} gained no more than the folds' "
                "noise. --trials N runs more."
            )

    def _follow_the_gains(self, deadline: float) -> None:
        """Only the trials before the first open one count, so the order in which they end decides nothing."""
        if not self._study.request.until_no_gain:
            return
        ended = takewhile(lambda trial: trial.state, (self._trials[number] for number in sorted(self._trials)))
        scores = [trial.scores if trial.state == "complete" else [math.nan] * FOLDS for trial in ended]
        wanted = min(int(trials_wanted(np.reshape(scores, (-1, FOLDS)))), DEFAULT_TRIALS)
        if wanted > self._study.request.trials:
            self._study.remember(replace(self._study.request, trials=wanted))
            self._total = wanted if time.monotonic() < deadline else self._total

    def _stop_asking_after(self, deadline: float) -> None:
        # Only while a trial is open: the shortest timeout still runs one, and its line then ends the count.
        if self._open() and time.monotonic() >= deadline:
            self._total = self._started

    def _train(self, trial: Trial, fold: int) -> None:
        job = self._jobs.job(trial.settings, fold)
        self._in_flight.add((trial.number, fold))
        self._queue.add(job, partial(self._on_fold, trial, job), partial(self._on_lost, trial, job))

    def _open(self) -> list[Trial]:
        return [trial for trial in self._trials.values() if trial.state is None]

    def _resume(self) -> None:
        if self._started:
            self._study.set_tags({TRIALS_STARTED: self._started})
        for asked in self._optuna.running():
            if asked.number not in self._trials:
                self._trials[asked.number] = start_trial(self._study, asked.number, asked.params)
            trial = self._trials[asked.number]
            self._study.tracker.reopen(trial.run)
            if trial.state is None:
                self._study.tracker.log(trial.run, params=trial_params(self._study, trial))
                # A damaged fold of an open trial has decided nothing yet, and is simply trained again.
                trial.folds = {n: fold for n, fold in trial.folds.items() if fold.keep_if_intact()}
                self._judge(trial)
            else:
                self._tell(trial)

    def _next_fold(self) -> tuple[Trial, int] | None:
        """A fold that is sure to be needed; else a new trial's; else one that pruning may make needless."""
        spare = []
        for trial in self._open():
            waiting = [f for f in range(FOLDS) if f not in trial.folds and (trial.number, f) not in self._in_flight]
            if not waiting:
                continue
            if waiting[0] == len(trial.scores) or not self._prunable(trial):
                return trial, waiting[0]
            spare.append((trial, waiting[0]))
        if self._started < self._total and len(self._open()) < MOST_OPEN_TRIALS:
            return self._ask(), 0
        # The fewer verdicts that stand before a fold, the likelier it is to be needed.
        return min(spare, key=lambda work: work[1] - len(work[0].scores), default=None)

    def _prunable(self, trial: Trial) -> bool:
        return not self._study.plan.options.no_prune and trial.number >= _RULE.min_complete

    def _ask(self) -> Trial:
        plan, number = self._study.plan, self._started
        values = propose(plan.space, self._optuna.trials(), plan.options.seed, plan.first_values)
        self._optuna.add(values, distributions(plan.space))
        self._started += 1
        self._study.set_tags({TRIALS_STARTED: self._started})
        trial = self._trials[number] = start_trial(self._study, number, values)
        self._study.tracker.log(trial.run, params=trial_params(self._study, trial))
        return trial

    def _on_fold(self, trial: Trial, job: FoldJob, outcome: Outcome) -> None:
        self._in_flight.discard((trial.number, job.fold))
        self._folds_trained += 1
        if trial.state is not None:
            return
        if isinstance(outcome, Diverged):
            self._close(trial, "failed", outcome.reason)
        else:
            trial.folds[job.fold] = log_fold(self._study, trial.run, job, outcome, trial_params(self._study, trial))

    def _on_lost(self, trial: Trial, job: FoldJob, lost: Lost) -> None:
        """A fold was lost at every attempt. If the machine is to blame, stop; if the trial is, it alone fails."""
        self._in_flight.discard((trial.number, job.fold))
        if trial.state is not None:
            return
        if lost.traceback:
            self._study.tracker.put(trial.run, {"traceback.txt": lost.traceback.encode(errors="replace")})
        trained = [other for other in self._trials.values() if other is not trial and other.folds]
        if trained:
            # Settings that are known to work are the control. If they are lost too, the queue stops the run.
            self._queue.run(self._jobs.job(replace(trained[0].settings, max_epochs=1), job.fold))
        elif not lost.traceback or self._crashes >= MOST_UNCHECKED_CRASHES:
            raise machine_failure(job.name, lost)
        self._crashes += 1
        if trial.state is None:
            self._close(trial, "failed", f"Fold {job.fold} crashed: {lost.reason[:500]}")

    def _judge(self, trial: Trial) -> None:
        if len(trial.scores) == FOLDS:
            folds = [trial.folds[fold] for fold in range(FOLDS)]
            log_cross_validation(self._study, trial.run, [fold.kept_outputs() for fold in folds])
            self._close(trial, "complete")
        elif self._prunable(trial) and _RULE.stops(trial.scores, [other.scores for other in self._ranked()]):
            mean = f"{self._study.plan.maximises.flag.upper()} was {trial.objective:.3f}"
            self._close(trial, "pruned", f"Its mean {mean} after fold {len(trial.scores) - 1}.")

    def _ranked(self) -> list[Trial]:
        return ranked(list(self._trials.values()))

    def _close(self, trial: Trial, state: str, reason: str = "") -> None:
        trial.state, trial.reason = state, reason
        tags = ({"reason": reason} if reason else {}) | {"state": state, STANDING: state}
        # What the UI can show of any trial. Only a complete one has the ``cv_`` figures, by which they are ranked.
        mean = {MEAN_SO_FAR.format(self._study.plan.maximises.flag): trial.objective} if trial.scores else {}
        self._study.tracker.log(trial.run, metrics={FOLDS_DONE: len(trial.scores), **mean}, tags=tags)
        self._tell(trial)
        self._report(trial)

    def _tell(self, trial: Trial) -> None:
        assert trial.state is not None
        self._study.tracker.finish(trial.run, "FAILED" if trial.state == "failed" else "FINISHED")
        self._optuna.tell(trial.number, trial.state, trial.scores)

    def _report(self, trial: Trial) -> None:
        total = self._total
        done = self._started - len(self._open())
        outcome = (
            f"{self._study.plan.maximises.flag.upper()} {trial.objective:.3f}"
            if trial.state == "complete"
            else f"{trial.state}. {trial.reason}"
        )
        parts = [f"[{done}/{total}] trial {trial.number}: {outcome}"]
        if best := self._ranked():
            synthetic = ", synthetic" if self._study.plan.synthetic else ""
            parts.append(f"best {best[0].objective:.3f} (trial {best[0].number}{synthetic})")
        if self._folds_trained and done < total:
            recent = [max(len(t.folds), 1) for t in self._trials.values() if t.state is not None][-10:]
            folds_left = (total - done) * sum(recent) / len(recent)
            pace = (time.monotonic() - self._clock) / self._folds_trained
            parts.append(f"about {console.duration(folds_left * pace)} left")
        console.say(" | ".join(parts))

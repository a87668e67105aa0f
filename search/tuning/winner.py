"""Choosing the trial to promote: by the objective alone, and never with a damaged checkpoint."""

from collections import Counter

from raamil.errors import MachineError, SearchFailed
from raamil.nn.settings import TrainingSettings
from raamil.training.jobs import FoldResult
from search import console
from search.study.stored import StoredStudy
from search.tuning.fold_runs import EPOCHS, WEIGHTS, FoldRun
from search.tuning.jobs import Jobs
from search.tuning.trials import Trial, ranked, stored_trials
from search.workers.fold_queue import FoldQueue


def intact_trials(study: StoredStudy, jobs: Jobs, queue: FoldQueue) -> list[Trial]:
    """The complete trials whose records are whole, best first. The first one's checkpoints are whole too."""
    trials = stored_trials(study)
    intact: list[Trial] = []
    for trial in ranked(trials):
        needed = (EPOCHS,) if intact else (EPOCHS, WEIGHTS)
        if all(f.intact(*needed) or _restored(f, trial.settings, jobs, queue) for f in trial.folds.values()):
            intact.append(trial)
        else:
            console.warn(f"Trial {trial.number} has a damaged file that could not be restored, and is passed over.")
    if intact:
        return intact
    if ranked(trials):
        raise MachineError("Every complete trial has a damaged file. Restore mlruns/ from a backup, or add --trials.")
    reasons = Counter(trial.reason for trial in trials)
    raise SearchFailed(
        f"All {len(trials)} trials failed, so nothing was registered.\n"
        + "".join(f"- {count} x {reason}\n" for reason, count in reasons.most_common(5))
        + "Start a new --study with other settings in --config: if training diverged, a lower learning_rate."
    )


def _restored(fold: FoldRun, settings: TrainingSettings, jobs: Jobs, queue: FoldQueue) -> bool:
    """Training repeats exactly on one machine, so a damaged file can often be had back, byte for byte."""
    console.warn(f'A file of "{fold.run.info.run_name}" is damaged. Training it again to restore the file.')
    outcome = queue.run(jobs.job(settings, fold.fold))
    return isinstance(outcome, FoldResult) and fold.restore(outcome)

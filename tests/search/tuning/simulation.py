"""The real driver and stores, with workers that make up their folds on a clock of their own."""

import math
import shutil
from contextlib import closing

import numpy as np

from raamil.stats.scores import weighted_f1
from raamil.training.jobs import Epoch, FoldJob, FoldResult
from search.stores.locations import Location
from search.stores.tracking import Tracker
from search.study.plan import Enrolled, Plan
from search.study.space import build_space
from search.study.stored import LatestRequest, create_study
from search.tuning.driver import Driver
from search.tuning.optuna_store import open_optuna_study, open_storage
from search.workers.fold_queue import FoldQueue
from tests.cohorts import TWO_CLASSES

PATIENTS_A_FOLD = 40
TRUTH = np.arange(PATIENTS_A_FOLD) % 2


def blank_stores(shared, folder):
    """A tracker on new stores in ``folder``. They are copied, since making them takes seconds."""

    def build(template):
        Tracker(Location.of(template))
        open_storage(template, None).engine.dispose()

    shutil.copytree(shared("blank", build), folder, dirs_exist_ok=True)
    return Tracker(Location.of(folder))


def new_study(tracker, trials, name="cohort", space=None, synthetic=False, **request):
    patients = [
        Enrolled(f"{fold}-{number}", "AB"[label], "", fold, [], [], [], [])
        for fold in range(5)
        for number, label in enumerate(TRUTH)
    ]
    plan = Plan(
        name=name,
        id=name,
        synthetic=synthetic,
        outcome=TWO_CLASSES,
        patients=patients,
        warnings=[],
        encoder="none",
        encoder_hash="none",
        encoder_licence="none",
        space=build_space(space or {}),
    )
    request = LatestRequest(trials=trials, no_holdout=True, reading=None, encoder="none", weights=None, **request)
    return create_study(tracker, tracker.create_experiment(name), plan, request, "raamil run")


def made_up(job):
    """Fewer patients are missed the nearer the learning rate is to 5e-4, and fewest with k = 5."""
    missed = (
        2 + job.fold + round(3 * abs(math.log(job.settings.learning_rate / 5e-4))) + (job.settings.kernel_size != 5)
    )
    predicted = np.where(np.arange(PATIENTS_A_FOLD) < missed, 1 - TRUTH, TRUTH)
    f1 = weighted_f1(TRUTH, predicted, np.ones((1, PATIENTS_A_FOLD))).item()
    epoch = Epoch(
        train_loss=1, val_loss=1, val_figures={"accuracy": f1, "weighted_f1": f1}, lr=0, gate=0, train_seconds=0
    )
    return FoldResult((epoch,), 0, b"weights", np.eye(2)[predicted][None], np.ones((1, PATIENTS_A_FOLD)), 0, 1)


class Workers:
    """Each fold takes a random time, so that folds end out of order."""

    def __init__(self, size, train=made_up):
        self.size, self.train = size, train
        self.jobs, self.most_busy = [], 0
        self._ends, self._now = {}, 0
        self._rng = np.random.default_rng(0)

    def has_room(self):
        return len(self._ends) < self.size

    def submit(self, task):
        self.jobs.append(task.job)
        self._ends[task] = self._now + self._rng.uniform(1, 3)
        self.most_busy = max(self.most_busy, len(self._ends))

    def collect(self):
        task = min(self._ends, key=self._ends.get)
        self._now = self._ends.pop(task)
        return [(task, self.train(task.job))]

    def close(self):
        self._ends.clear()


class Jobs:
    def job(self, settings, fold):
        return FoldJob(cache=None, bags=(), outcome=TWO_CLASSES, fold=fold, settings=settings, seed=0)


def search(study, workers, timeout=None):
    with closing(workers), study.at_work():
        Driver(study, open_optuna_study(study, None), Jobs(), FoldQueue(workers)).search(timeout)

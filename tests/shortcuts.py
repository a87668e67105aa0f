"""Sparing a study its slow starts, in the tests whose subject they are not.

A study starts two interpreters: a worker, and one that tries the new model. Here the same code runs in the study's
own process. Its figures are drawn, but their margins are not fitted, which takes longer than drawing them.
``fresh=True`` for a command, or the fixture ``fresh``, leaves the study as users have it.
"""

import json
import pickle
import sys
from contextlib import contextmanager

import mlflow.pyfunc
import pandas as pd
import pytest

from search.figures import style
from search.models import packaging
from search.stores import sqlite_stores
from search.workers import local_pool
from search.workers.fold_queue import run_job


class _WorkerInThisProcess:
    """Jobs and outcomes are still pickled, as they are for the pipes."""

    def __init__(self, device, index, workers, inbox):
        self.index = index
        self.task = None
        self._place = (device, index, workers)
        self._inbox = inbox

    def start(self, task):
        self.task = task
        outcome = run_job(pickle.loads(pickle.dumps(task.job)), *self._place)
        self._inbox.put((self, pickle.dumps(outcome)))

    def stop(self):
        pass


def _our_modules():
    """raamil, search, and the copies of raamil that models have brought."""
    return [name for name in sys.modules if name.partition(".")[0] == "search" or name.startswith("raamil")]


@contextmanager
def _without_raamil():
    hidden = {name: sys.modules.pop(name) for name in _our_modules()}
    path = list(sys.path)
    sys.modules.update(raamil=None, search=None)
    try:
        yield
    finally:
        for name in _our_modules():
            del sys.modules[name]
        sys.modules.update(hidden)
        sys.path[:] = path


def _ask_in_this_process(folder, patients, on_gpu):
    """The model must still bring its own code."""
    with _without_raamil():
        answers = mlflow.pyfunc.load_model(str(folder), suppress_warnings=True).predict(pd.DataFrame(patients))
    return json.loads(answers.to_json(orient="records"))


def take(patch: pytest.MonkeyPatch, cache):
    """MLflow's empty database, which takes seconds to make, is kept in ``cache`` whichever cache a study is given."""
    patch.setattr(local_pool, "_Worker", _WorkerInThisProcess)
    patch.setattr(packaging, "_ask_a_fresh_process", _ask_in_this_process)
    patch.setitem(style._STYLE, "figure.constrained_layout.use", False)
    patch.setattr(sqlite_stores, "cache_root", lambda: cache)

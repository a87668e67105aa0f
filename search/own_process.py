"""Tuning for the processes that are raamil's own: a command, a worker, and the trial of a new model."""

import gc

RARELY = 50_000
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}
"""For a child that has no use for NumPy's threads, which would each spin for a while as it starts."""


def collect_rarely() -> None:
    """At Python's default, a third of the time to import torch and MLflow goes on collecting garbage."""
    gc.set_threshold(RARELY)


def skip_last_collection() -> None:
    """Python's exit would spend a second on it."""
    gc.freeze()

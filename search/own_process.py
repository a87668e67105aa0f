"""Tuning for the processes that are raamil's own: a command, a worker, and the trial of a new model."""

import ctypes
import platform

RARELY = 50_000
"""A threshold for collecting garbage, which else takes a third of torch's and MLflow's import."""
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}
"""NumPy's products are small here, and its other threads would only spin beside them."""


def reuse_freed_memory() -> None:
    """Returning each freed block to the system makes encoding take 1.15 times as long, and on a Dask worker 1.4."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold = -1
        mmap_threshold = -3
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)
        ctypes.CDLL(None).mallopt(trim_threshold, 2**28)

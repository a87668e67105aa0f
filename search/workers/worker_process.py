"""A local worker: jobs come in on standard input, and outcomes go out on standard output.

It is a program of its own, and no child of ``multiprocessing``: a fork would inherit locks, threads and CUDA, and
a spawn would run the user's script again.
"""

import gc
import os
import pickle
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from queue import SimpleQueue
from typing import IO

from search.own_process import RARELY, reuse_freed_memory


def send(pipe: IO[bytes], value: object) -> None:
    """Pickled twice, so that a listener can take it in without importing what it holds."""
    pickle.dump(pickle.dumps(value), pipe)
    pipe.flush()


def messages(pipe: IO[bytes]) -> Iterator[bytes]:
    """Each whole message, still pickled, until the other end is gone."""
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            yield pickle.load(pipe)


def serve(device: str, index: int, workers: int) -> None:
    outcomes = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not pass for an outcome.
    jobs = SimpleQueue[bytes]()

    def listen() -> None:
        for message in messages(os.fdopen(0, "rb")):
            jobs.put(message)
        os._exit(1)  # The driver is gone, perhaps in the middle of a fold.

    threading.Thread(target=listen, daemon=True).start()
    gc.set_threshold(RARELY)
    reuse_freed_memory()
    from search.workers.fold_queue import run_job  # After the listener: torch takes seconds to import.

    with suppress(BrokenPipeError):
        while True:
            send(outcomes, run_job(pickle.loads(jobs.get()), device, index, workers))
    os._exit(1)


if __name__ == "__main__":
    serve(sys.argv[1], *map(int, sys.argv[2:]))

"""A local worker: jobs come in on standard input, and outcomes go out on standard output.

It is a program of its own, and no child of ``multiprocessing``: a fork would inherit locks, threads and CUDA, and
a spawn would run the user's script again.
"""

import os
import pickle
import sys
import threading
from collections.abc import Iterator
from queue import SimpleQueue
from typing import IO

from search.own_process import collect_rarely

_LENGTH_BYTES = 8


def send(pipe: IO[bytes], value: object) -> None:
    message = pickle.dumps(value)
    pipe.write(len(message).to_bytes(_LENGTH_BYTES) + message)
    pipe.flush()


def messages(pipe: IO[bytes]) -> Iterator[bytes]:
    """Each whole message, still pickled, until the other end is gone."""
    while length := int.from_bytes(pipe.read(_LENGTH_BYTES)):
        message = pipe.read(length)
        if len(message) < length:
            return
        yield message


def serve(device: str, index: int, workers: int) -> None:
    outcomes = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not pass for an outcome.
    jobs = SimpleQueue[bytes]()

    def listen() -> None:
        for message in messages(os.fdopen(0, "rb")):
            jobs.put(message)
        os._exit(1)  # The driver is gone, perhaps in the middle of a fold.

    threading.Thread(target=listen, daemon=True).start()
    collect_rarely()
    from search.workers.fold_queue import run_job  # After the listener: torch takes seconds to import.

    while True:
        outcome = run_job(pickle.loads(jobs.get()), device, index, workers)
        try:
            send(outcomes, outcome)
        except BrokenPipeError:
            os._exit(1)


if __name__ == "__main__":
    serve(sys.argv[1], *map(int, sys.argv[2:]))

"""Interrupt real studies at random moments, and hold each to an unbroken run. Too long for CI.

python -m tests.chaos [SIGNALS] [SEED]
"""

import itertools
import random
import signal
import sys
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import search  # noqa: F401  (turns telemetry off before anything imports MLflow)
from tests.cohorts import add_patients, tiny_encoder
from tests.processes import Command, run
from tests.stores import Store


def main(wanted=20, seed=0):
    rng, sent = random.Random(seed), Counter()
    signals = itertools.cycle([signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
    with TemporaryDirectory() as name:
        scratch = Path(name)
        cohort, encoder = add_patients(scratch / "cohort", range(36)), tiny_encoder(scratch / "tiny")
        words = ["run", "--data", cohort, "--encoder", encoder, "--trials", 10, "--max-epochs", 3, "--workers", 1]
        run(scratch, "check", "--data", cohort, RAAMIL_CACHE=str(scratch / "check"))  # Starts the fork server.
        started = time.monotonic()
        run(scratch, *words, RAAMIL_CACHE=str(scratch / "cache"))
        length, expected = time.monotonic() - started, Store(scratch).result()

        for number in itertools.count(1):
            (folder := scratch / f"study-{number}").mkdir()
            while True:
                command = Command(folder, *words, RAAMIL_CACHE=str(folder / "cache"))
                command.process.join(rng.uniform(0.2, length / 2) if sent.total() < wanted else 600)
                if not command.process.is_alive():
                    command.finish()
                    break
                sent[this := next(signals)] += 1
                after = (command.err.splitlines() or ["the start"])[-1][:70]
                code = command.stop(this)
                print(f"study {number}: {this.name} after {after!r}, exit code {code}", flush=True)
                assert code in (0, -this if this == signal.SIGKILL else 130), command.err
                assert "Traceback" not in command.err, command.err
            Store(folder).assert_finished(10)
            assert Store(folder).result() == expected
            if sent.total() >= wanted:
                break
    counts = ", ".join(f"{count} {this.name}" for this, count in sent.items())
    print(f"{counts} over {number} studies: each ended exactly as the unbroken one did.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

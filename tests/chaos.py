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
from tests.cohorts import fine_cohort, tiny_encoder
from tests.processes import Command, run, wait_for
from tests.stores import Store

KINDS = {"auto": ["--preset", "auto"], "tiled": ["--tile", 16], "paper": []}
SIGNALS = (signal.SIGKILL, signal.SIGINT, signal.SIGTERM)
ENCODING = "tiles to encode"
SIGNALS_WHILE_ENCODING = 3


def interrupt(folder, words, longest, rng, sent, wanted):
    """Give the command again and again, with signals until ``wanted`` have been sent, and then to its end."""
    for attempt in itertools.count():
        command = Command(folder, *words, RAAMIL_CACHE=str(folder / "cache"))
        if attempt < SIGNALS_WHILE_ENCODING:  # That stage is too short here to be hit by chance.
            wait_for(lambda own=command: ENCODING in own.err or "Encoded" in own.err, pause=0.005)
            command.process.join(rng.uniform(0, 0.1))
        else:
            command.process.join(rng.uniform(0.2, longest) if sent.total() < wanted else 600)
        if not command.process.is_alive():
            command.finish()
            return
        sent[this := SIGNALS[sent.total() % len(SIGNALS)]] += 1
        after = (command.err.splitlines() or ["the start"])[-1][:70]
        code = command.stop(this)
        print(f"{folder.name}: {this.name} after {after!r}, exit code {code}", flush=True)
        assert code in (0, -this if this == signal.SIGKILL else 130), command.err
        assert "Traceback" not in command.err, command.err


def main(wanted=20, seed=0):
    rng, sent, unbroken = random.Random(seed), Counter(), {}
    with TemporaryDirectory() as name:
        scratch = Path(name)
        cohort, encoder = fine_cohort(scratch / "cohort"), tiny_encoder(scratch / "tiny", depth=3)
        common = ["run", "--data", cohort, "--encoder", encoder, "--trials", 10, "--max-epochs", 3, "--workers", 1]
        run(scratch, "check", "--data", cohort, RAAMIL_CACHE=str(scratch / "check"))  # Starts the fork server.
        for number, kind in enumerate(itertools.cycle(KINDS), 1):
            words = [*common, *KINDS[kind]]
            if kind not in unbroken:
                (folder := scratch / kind).mkdir()
                started = time.monotonic()
                run(folder, *words, RAAMIL_CACHE=str(folder / "cache"))
                unbroken[kind] = time.monotonic() - started, Store(folder).result()
            length, expected = unbroken[kind]
            (folder := scratch / f"{kind}-{number}").mkdir()
            interrupt(folder, words, length / 3, rng, sent, min(wanted, sent.total() + wanted // len(KINDS) + 1))
            Store(folder).assert_finished(10)
            assert Store(folder).result() == expected
            if sent.total() >= wanted and number >= len(KINDS):
                break
    counts = ", ".join(f"{count} {this.name}" for this, count in sent.items())
    print(f"{counts} over {number} studies: each ended exactly as the unbroken one did.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

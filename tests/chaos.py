"""Interrupt real studies at random moments, and hold each to an unbroken run. Too long for CI.

python -m tests.chaos [SIGNALS] [SEED]
"""

import itertools
import random
import signal
import sys
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import search  # noqa: F401  (turns telemetry off before anything imports MLflow)
from tests.cohorts import fine_cohort, tiny_encoder
from tests.processes import Command, dask_scheduler, dask_worker, run, wait_for
from tests.stores import Store

KINDS = {"auto": ["--preset", "auto"], "tiled": ["--tile", 16], "paper": [], "cluster": ["--tile", 16]}
SIGNALS = (signal.SIGKILL, signal.SIGINT, signal.SIGTERM)
ENCODING = "tiles to encode"
SIGNALS_WHILE_ENCODING = 3


def interrupt(folder, words, longest, rng, sent, wanted):
    """Give the command again and again, with signals until ``wanted`` have been sent, and then to its end."""
    for attempt in itertools.count():
        command = Command(folder, *words, fresh=True, RAAMIL_CACHE=str(folder / "cache"))
        if attempt < SIGNALS_WHILE_ENCODING:  # That stage is too short here to be hit by chance.
            wait_for(lambda started=command: ENCODING in started.err or "Encoded" in started.err, pause=0.005)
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


def cached(folder):
    """When each entry of the token cache was written."""
    return {path: path.stat().st_mtime_ns for path in (folder / "cache").rglob("*.tokens")}


def kill_while_a_cluster_encodes(folder, words, client, stack):
    """Kill a worker in the middle of a part, and then the driver. Gives the entries that were stored by then."""
    victim, _ = (stack.enter_context(dask_worker(client, folder, "--name", name)) for name in ("victim", "survivor"))
    address = next(key for key, worker in client.scheduler_info()["workers"].items() if worker["name"] == "victim")
    command = Command(folder, *words, fresh=True, RAAMIL_CACHE=str(folder / "cache"))
    wait_for(lambda: cached(folder) and client.processing()[address], pause=0.002)
    victim.kill()
    wait_for(lambda: "was lost" in command.err or "Encoded" in command.err, pause=0.002)
    command.stop(signal.SIGKILL)
    assert command.err.count("was lost") <= 1, command.err
    print(f"{folder.name}: a worker and the driver killed after {command.err.splitlines()[-1][:70]!r}", flush=True)
    return cached(folder)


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
                run(folder, *words, fresh=True, RAAMIL_CACHE=str(folder / "cache"))
                unbroken[kind] = time.monotonic() - started, Store(folder).result()
            length, expected = unbroken[kind]
            (folder := scratch / f"{kind}-{number}").mkdir()
            with ExitStack() as stack:
                stored = {}
                if kind == "cluster":
                    client = stack.enter_context(dask_scheduler())
                    words += ["--cluster", client.scheduler.address, "--encode-on-cluster"]
                    stored = kill_while_a_cluster_encodes(folder, words, client, stack)
                interrupt(folder, words, length / 3, rng, sent, min(wanted, sent.total() + wanted // len(KINDS) + 1))
            assert stored.items() <= cached(folder).items()  # Nothing that was finished was encoded again.
            Store(folder).assert_finished(10)
            assert Store(folder).result() == expected
            if sent.total() >= wanted and number >= len(KINDS):
                break
    counts = ", ".join(f"{count} {this.name}" for this, count in sent.items())
    print(f"{counts} over {number} studies: each ended exactly as the unbroken one did.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

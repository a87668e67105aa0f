"""Measure the CPU time and the memory of a study under each preset, with a warm cache. No hold-out is opened."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.timing import Watched


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a cohort of images")
    parser.add_argument("--trials", type=int, default=50)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--keep", type=Path, help="a new folder to keep the two studies in")
    arguments = parser.parse_args()

    flags = ["--data", arguments.data.resolve(), "--encoder", "dinov2-small", "--no-holdout"]
    flags += ["--workers", arguments.workers, "--trials", arguments.trials]
    with TemporaryDirectory(prefix="raamil-benchmark-") as scratch:
        Watched(["run", *flags, "--preset", "auto"], Path(scratch), stop_at="Searching on")  # Warms the cache.
        (folder := arguments.keep or Path(scratch) / "studies").mkdir(parents=True)
        for preset in ("auto", "paper"):
            run = Watched(["run", *flags, "--preset", preset, "--study", preset], folder)
            print(f"{preset}: {run.cpu / 60:.1f} min of CPU time, {run.peak_memory / 1e9:.2f} GB", flush=True)


if __name__ == "__main__":
    main()

"""Whole studies, run as a user runs them."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from mlflow import MlflowClient

from benchmarks.timing import Row, Watched, interleaved
from raamil.parallel import usable_cores
from search.stores.locations import sqlite_uri


def measure_study(flags: Sequence[object], folder: Path) -> list[Row]:
    """With a cold cache, from an empty folder to the report."""
    run = Watched(["run", *flags], folder)
    workers = sum(run.worker_seconds.values())
    encoding = run.line("Encoded").cpu - run.line("This run will").cpu
    return [
        ("a study: wall time, peak memory", f"{run.wall / 60:.1f} min, {run.peak_memory / 1e9:.2f} GB"),
        ("the cores' busy share", f"{run.cpu / run.wall / usable_cores():.0%}"),
        ("CPU time outside fold jobs", f"{1 - workers / run.cpu:.1%}"),
        (
            "the same without encoding: driver, tracking, promotion, report",
            f"{(run.cpu - workers - encoding) / run.cpu:.1%}",
        ),
    ]


def measure_workers(flags: Sequence[object], scratch: Path) -> list[Row]:
    """The same 20 short folds on one core and on two, each as a later study in a new folder."""
    pace, starts, encoded = {}, [], set()
    for cores in (1, 2):
        (folder := scratch / f"{cores}-cores").mkdir()
        fixed = ["--study", "pace", "--trials", 4, "--max-epochs", 5, "--no-prune", "--device", "cpu"]
        run = Watched(["run", *flags, *fixed], folder, cores, stop_at="[4/4]")
        runs = MlflowClient(sqlite_uri(folder / "mlflow.db")).search_runs(["1"], "tags.level = 'fold'")
        folds = [fold for fold in runs if "trial" in fold.data.params]
        first = min(fold.info.start_time for fold in folds) / 1000
        pace[cores] = 60 * len(folds) / (max(fold.info.end_time for fold in folds) / 1000 - first)
        starts.append(first - run.started)
        encoded.add(run.line("Encoded").text.split()[1])
    return [
        ("folds a minute, 2 workers / 1", f"{pace[2] / pace[1]:.2f} ({pace[2]:.1f} against {pace[1]:.1f})"),
        ("a second study: images encoded, first fold after", f"{', '.join(encoded)}, {max(starts):.0f} s"),
    ]


def measure_help() -> list[Row]:
    words = [sys.executable, "-m", "search.run", "--help"]
    return [("--help", f"{interleaved({'help': lambda: subprocess.check_output(words)}, rounds=5)['help']:.2f} s")]

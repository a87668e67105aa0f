"""Encode one cohort of slides in the driver, on one Dask worker and on two. It needs Linux and two idle cores."""

import argparse
import os
import time
from contextlib import ExitStack
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory

import distributed
import psutil

from benchmarks.slides import TILE, show, slide_tokeniser, write_slide
from benchmarks.timing import Watched
from raamil.cohort.audit import audit
from raamil.cohort.patients import Reading
from raamil.features.cache_filling import Backlog
from raamil.parallel import usable_cores

SLIDES, SIDE = 20, 6
"""A slide has about SIDE x SIDE tiles of tissue."""


def write_cohort(folder: Path) -> None:
    folder.mkdir()
    for number in range(SLIDES):
        write_slide(folder / f"P{number}", (2 * SIDE * TILE,) * 2, (SIDE, SIDE), (1, 4), seed=number)
        (folder / f"P{number}/labels.csv").unlink()
    rows = [f"P{number},{'AB'[number % 2]}" for number in range(SLIDES)]
    (folder / "labels.csv").write_text("\n".join(["patient_id,label", *rows]))


def take_one_core(dask_worker: distributed.Worker) -> None:
    """The worker also does its imports now, which a long study would not notice."""
    process = psutil.Process()
    core = process.cpu_affinity()[int(str(dask_worker.name))]
    for thread in process.threads():
        os.sched_setaffinity(thread.id, [core])
    resolve_name("search.workers.cluster")


def measure(cohort: Path, folder: Path, workers: int) -> tuple[float, float]:
    """The seconds of encoding, and the driver's CPU seconds in the whole study."""
    folder.mkdir()
    os.environ["RAAMIL_CACHE"] = str(folder / "cache")
    words = ["run", "--data", cohort, "--encoder", "dinov2-small", "--trials", 1, "--max-epochs", 1]
    with ExitStack() as stack:
        if workers:
            cluster = distributed.LocalCluster(n_workers=workers, threads_per_worker=1, dashboard_address=None)
            (client := stack.enter_context(stack.enter_context(cluster).get_client())).run(take_one_core)
            words += ["--cluster", cluster.scheduler_address, "--encode-on-cluster"]
        run = Watched(words, folder)
        if workers:
            held = client.run(lambda: psutil.Process().memory_info().rss)
            show("a worker's memory", f"{max(held.values()) / 1e9:.1f} GB")
    before, after = run.line("tiles to encode"), run.line("Encoded")
    tiles, seconds = int(before.text.split()[2].replace(",", "")), after.time - before.time
    where = f"on {workers} one-core worker(s)" if workers else f"in the driver, on {usable_cores()} cores"
    cost = f"{seconds:.1f} s; the driver's CPU time is {1000 * (after.cpu - before.cpu) / tiles:.1f} ms a tile"
    show(f"{tiles} tiles {where}", f"{cost}, and {run.lines[-1].cpu:.0f} s in the whole study")
    return seconds, run.lines[-1].cpu


def measure_large_slide(folder: Path) -> None:
    """What the driver does once for each slide, and a worker once for each slide of which it gets a part."""
    tokeniser, patient = slide_tokeniser(), write_slide(folder, (180 * TILE,) * 2, (141, 142), (1, 4, 16, 64))
    os.environ["RAAMIL_CACHE"] = str(folder / "cache")
    started = time.process_time()
    audit(Reading(folder))
    checked = time.process_time()
    backlog = Backlog(tokeniser, [patient])
    show(f"a slide of {backlog.tiles:,} tiles checked", f"{checked - started:.1f} CPU s")
    show(
        "its tissue found", f"{time.process_time() - checked:.1f} CPU s; its tokens take {backlog.nbytes / 1e6:.0f} MB"
    )


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with TemporaryDirectory(prefix="raamil-benchmark-") as name:
        os.environ["RAAMIL_CACHE"] = f"{name}/cache"
        measure_large_slide(Path(name) / "large")
        write_cohort(cohort := Path(name) / "slides")
        (_, alone), (one, _), (two, helped) = (measure(cohort, Path(name) / str(n), n) for n in range(3))
    show("two workers' speed / one's", f"{one / two:.2f}")
    show("the driver's CPU time with two workers / with none", f"{helped / alone:.2f}")


if __name__ == "__main__":
    main()

"""Measure whole slides on the CPU: reading beside encoding, memory, and growth. It needs Linux and an idle machine."""

import argparse
import io
import multiprocessing
import os
import resource
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import cache, partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import tifffile
import torch
from PIL import Image

from raamil.cohort.audit import audit
from raamil.cohort.patients import Patient, Reading
from raamil.features.cache import TokenCache
from raamil.features.cache_filling import Backlog
from raamil.features.foreign import ForeignEncoder
from raamil.features.pretrained import load_encoder
from raamil.features.tokeniser import Tokeniser, repeatable_inference
from raamil.features.view import View
from raamil.members.case import Case
from raamil.members.detector import Detector
from raamil.nn.bag import all_cells
from raamil.nn.settings import TrainingSettings
from raamil.outcomes.classes import Classes
from raamil.parallel import in_threads
from raamil.training.jobs import DevelopmentBag, FoldJob
from search.workers.fold_queue import FoldQueue
from search.workers.local_pool import LocalPool

MPP = 0.25
"""A 40x scan with no level at 20x, the dearest kind to read: each tile is shrunk from level 0."""
TILE = 448
"""A tile of 224 px at 0.5 microns a pixel, in the scan's pixels."""
STORED_TILE = 256


def write_slide(
    folder: Path, size: tuple[int, int], tissue: tuple[int, int], downsamples: Sequence[int], seed: int = 0
) -> Patient:
    """A patient with one JPEG slide of ``size`` pixels: glass, with (rows, columns) tiles of tissue in its corner."""
    blots = np.random.default_rng(seed).integers((120, 40, 120), (250, 190, 220), (64, 64, 3), np.uint8)
    texture = Image.fromarray(blots).resize((STORED_TILE, STORED_TILE), Image.Resampling.BICUBIC)

    @cache
    def stored_tile(tissue_width: int, tissue_height: int) -> bytes:
        tile, content = Image.new("RGB", texture.size, (242, 240, 243)), io.BytesIO()
        tile.paste(texture.crop((0, 0, tissue_width, tissue_height)))
        tile.save(content, "JPEG", quality=80)
        return content.getvalue()

    def covered(tiles: int, pixels: int, downsample: int) -> list[int]:
        starts = np.arange(0, pixels // downsample, STORED_TILE)
        return np.clip((tiles * TILE - 64) // downsample - starts, 0, STORED_TILE).tolist()

    folder.mkdir()
    with tifffile.TiffWriter(folder / "slide.tif", bigtiff=True) as tiff:
        for downsample in downsamples:
            heights, widths = covered(tissue[0], size[1], downsample), covered(tissue[1], size[0], downsample)
            tiff.write(
                (stored_tile(width, height) for height in heights for width in widths),
                shape=(size[1] // downsample, size[0] // downsample, 3),
                dtype=np.uint8,
                tile=texture.size,
                compression="jpeg",
                photometric="ycbcr",
                subfiletype=int(downsample > 1),
                resolution=(1e4 / MPP / downsample,) * 2,
                resolutionunit="CENTIMETER",
            )
    (folder / "labels.csv").write_text("case_id,slide_id,label\none,slide,A\n")
    return audit(Reading(folder)).patients[0]


def slide_tokeniser() -> Tokeniser:
    """As under auto: three layers, and the detector's own tokens."""
    view = View(tile=224, mpp=0.5, tile_tokens=1, layers=(4, 8))
    return Tokeniser(load_encoder("dinov2-small"), view, [Detector.tokeniser_for])


def fill_cache(tokeniser: Tokeniser, patient: Patient) -> tuple[int, float]:
    """The tiles of a patient, and the seconds that it takes to find, read, encode and store them."""
    started = time.perf_counter()
    backlog = Backlog(tokeniser, [patient])
    backlog.encode()
    seconds = time.perf_counter() - started
    for stored in (stored for each in tokeniser.in_one_pass for stored in each.caches):
        Path(stored.path(patient.token_keys[0])).unlink()
    return backlog.tiles, seconds


def measure_speed(scratch: Path) -> None:
    tokeniser, encoder = slide_tokeniser(), load_encoder("dinov2-small")
    small = write_slide(scratch / "small", (32 * TILE, 16 * TILE), (16, 16), (1, 4, 16))
    large = write_slide(scratch / "large", (80 * TILE, 64 * TILE), (64, 40), (1, 4, 16))
    batches: list[torch.Tensor] = []
    for piece in tokeniser.pieces(small.sources[0], None):
        with piece.opened() as tiles:
            batches += encoder.batches(tiles.images)

    def bare_seconds() -> float:
        started = time.perf_counter()
        with repeatable_inference():
            in_threads(lambda batch: encoder.grids(batch, [None]), batches)
        return time.perf_counter() - started

    rounds = [(bare_seconds(), *fill_cache(tokeniser, small)) for _ in range(3)]
    bare, few, whole = np.median(rounds, axis=0)
    show(f"{few:.0f} tiles, the bare encoder", f"{bare:.1f} s")
    show(f"{few:.0f} tiles found, read, encoded and stored", f"{whole:.1f} s, {whole / bare:.2f} times that")
    many, seconds = fill_cache(tokeniser, large)
    show(f"{many} tiles, of a slide ten times the area", f"{seconds:.1f} s, {seconds / whole:.1f} times as long")


def encode_huge_slide(folder: Path, downsamples: Sequence[int]) -> None:
    fill_cache(slide_tokeniser(), write_slide(folder, (50_000, 50_000), (16, 16), downsamples))


def worker_peak(folder: Path, width: int, token_share: float) -> str:
    """The most memory that one of the search's own workers holds during a fold."""
    tokens = TokenCache(folder, "random", None, width)
    tokens.store("slide", torch.randn(50_000, width, dtype=torch.float16), all_cells((200, 250)))
    bags = tuple(DevelopmentBag(("slide",), label, fold) for label in (0, 1) for fold in (0, 1))
    settings = TrainingSettings(kernel_size=7, max_epochs=1, token_share=token_share)
    with closing(LocalPool(1, "cpu")) as pool:
        FoldQueue(pool).run(FoldJob(tokens, bags, Classes("AB"), 0, settings, 0))
        (worker,) = (child for child in psutil.Process().children() if "worker_process" in " ".join(child.cmdline()))
        kilobytes = Path(f"/proc/{worker.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    return f"{int(kilobytes) * 1024 / 1e9:.2f} GB at most"


def fit_detector(folder: Path, tokens: int) -> None:
    """One fold's detector, on 200 bags that are read from the cache. To spare the disk, ten of them differ."""
    os.environ["RAAMIL_CACHE"] = str(folder)
    tokeniser = Tokeniser(ForeignEncoder("", 384, placed=False), View())
    for number in range(10):
        tokeniser.cache.store(str(number), torch.randn(tokens, 384, dtype=torch.float16), all_cells((1, tokens)))
    cases = [Case(tokeniser, partial(Tokeniser.cached_bag, keys=[str(number % 10)])) for number in range(200)]
    Detector.fit(cases, np.arange(200) % 2, Classes("AB"))


def _peak_after(work: Callable[..., None], *arguments: object) -> str:
    started = time.perf_counter()
    work(*arguments)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return f"{peak / 1e9:.2f} GB at most, {time.perf_counter() - started:.1f} s"


def in_own_process(work: Callable[..., None], *arguments: object) -> str:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_peak_after, work, *arguments).result()


def show(name: str, value: str) -> None:
    print(f"{name:<66}{value}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["memory", "speed", "no-pyramid", "detector"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts[:2], help="the last two take minutes")
    wanted = parser.parse_args().parts

    with TemporaryDirectory(prefix="raamil-benchmark-") as name:
        scratch = Path(name)
        os.environ["RAAMIL_CACHE"] = str(scratch / "cache")
        huge = "a 50,000 x 50,000 px slide checked and encoded"
        if "memory" in wanted:  # First: a child's peak starts from its parent's.
            show(huge, in_own_process(encode_huge_slide, scratch / "huge", (1, 4, 16, 64)))
            for width, share in product((384, 768, 1536, 2560), (1, 0.25)):
                peak = worker_peak(scratch / str(width), width, share)
                show(f"a worker on bags of 50,000 x {width} tokens, k = 7, token_share {share}", peak)
        for tokens in (5_000, 50_000) if "detector" in wanted else ():
            show(f"the detector fitted on 200 bags of {tokens:,} x 384", in_own_process(fit_detector, scratch, tokens))
        if "no-pyramid" in wanted:
            show(f"{huge}, with no pyramid", in_own_process(encode_huge_slide, scratch / "flat", (1,)))
        if "speed" in wanted:
            measure_speed(scratch)


if __name__ == "__main__":
    main()

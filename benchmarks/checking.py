"""How the audit's time grows with a cohort, and how many copies of a cohort's images it recognises.

python -m benchmarks.checking [COHORT ...]
"""

import argparse
import io
import os
import random
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from raamil.cohort.audit import audit
from raamil.cohort.patients import Reading
from raamil.images.decoding import read_image
from raamil.images.likeness import likeness_of, near_copies
from raamil.split import draw_split

SIZES = (2_000, 20_000)
BAG = 10
SAMPLE = 100


def _as_jpeg(image: Image.Image) -> Image.Image:
    content = io.BytesIO()
    image.save(content, "JPEG", quality=70)
    return read_image(content)


def _halved(image: Image.Image) -> Image.Image:
    return image.resize((image.width // 2, image.height // 2))


def _turned(image: Image.Image) -> Image.Image:
    return image.rotate(90, expand=True)


CHANGES: dict[str, Callable[[Image.Image], Image.Image]] = {
    "JPEG 70": _as_jpeg,
    "half size": _halved,
    "quarter turn": _turned,
    "flip": ImageOps.mirror,
    "all four": lambda image: _as_jpeg(ImageOps.mirror(_turned(_halved(image)))),
}


def checking_seconds(folder: Path, count: int) -> float:
    """CPU seconds to audit and split ``count`` new images of 64 x 64 pixels."""
    rng = np.random.default_rng(count)
    for patient in range(count // BAG):
        bag = folder / "AB"[patient % 2] / f"P{patient:05d}"
        bag.mkdir(parents=True)
        for index in range(BAG):
            Image.fromarray(rng.integers(0, 256, (64, 64, 3), np.uint8)).save(bag / f"{index}.png", compress_level=0)
    started = time.process_time()
    cohort = audit(Reading(folder))
    errors = [*cohort.errors, *map(str, draw_split(cohort, 0).faults)]
    if errors:
        raise SystemExit("\n".join(errors))
    return time.process_time() - started


def recall(data: Path) -> str:
    """How many changed copies of a sample of the images are matched to their original, among all the cohort's."""
    cohort = audit(Reading(data))
    images = [image for patient in cohort.patients for image in patient.sources]
    known = [image.likeness for image in images]
    sample = random.Random(0).sample(range(len(images)), min(SAMPLE, len(images)))
    found = dict.fromkeys(CHANGES, 0)
    for index in sample:
        original = read_image(images[index].path)
        copies = [likeness_of(change(original)) for change in CHANGES.values()]
        matches = near_copies(copies, known)
        for row, name in enumerate(CHANGES):
            found[name] += (row, index) in matches
    counts = ", ".join(f"{name} {count}" for name, count in found.items())
    return (
        f"{data.name}: {len(images)} images, {len(cohort.errors)} errors, {len(cohort.linked)} linked groups. "
        f"Found of {len(sample)} copies: {counts}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohorts", nargs="*", type=Path, help="real cohorts, whose images are copied")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["RAAMIL_CACHE"] = str(Path(scratch, "cache"))
        checking_seconds(Path(scratch, "warm-up"), 200)
        few, many = (checking_seconds(Path(scratch, str(count)), count) for count in SIZES)
        print(f"{SIZES[0]:,} images: {few:.1f} CPU s. {SIZES[1]:,}: {many:.1f} CPU s, {many / few:.1f} times as long.")
        for data in arguments.cohorts:
            print(recall(data))


if __name__ == "__main__":
    main()

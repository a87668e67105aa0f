"""How the time to score a slide's marks, and to find the tokens under them, grows with its tiles and its marks."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from benchmarks.timing import interleaved
from raamil.images.marks import Mark, aim_of
from raamil.images.positions import Frame
from raamil.nn.bag import Bag

TILE, TILES_A_MARK = 224, 20


def marked_slide(tiles: int) -> tuple[Bag, list[Mark], np.ndarray]:
    side = math.isqrt(tiles)
    random = np.random.default_rng(0)
    frame = Frame((side, side), (0, 0, side * TILE, side * TILE), source="slide")
    points = random.uniform(0, side * TILE, (tiles // TILES_A_MARK, 2))
    marks = [Mark("slide", (x, y, x + 40, y + 40)) for x, y in points.tolist()]
    return Bag.of_full_grid(torch.zeros(side**2, 16), frame), marks, random.dirichlet(np.ones(side**2))


def main() -> None:
    for tiles in (10_000, 100_000):
        bag, marks, values = marked_slide(tiles)
        steps: dict[str, Callable[[], object]] = {
            "score": partial(aim_of, bag.evidence(values), marks),
            "learn": partial(bag.under, marks),
        }
        times = interleaved(steps, rounds=5)
        print(f"{tiles:,} tiles, {len(marks):,} marks:", *(f"{name} {time:.3f} s" for name, time in times.items()))


if __name__ == "__main__":
    main()

"""How much each token speaks for a verdict. It is a list over the tokens, and a grid only when one is asked for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from raamil.images.positions import Box, Frame

MOST_CELLS = 2**20
"""A grid with more is coarsened, as that of a few cells' centres on a whole slide must be."""


@dataclass(frozen=True)
class Evidence:
    """One source's part of a patient's evidence."""

    frame: Frame
    cells: np.ndarray
    """(tokens, 2): rows and columns."""
    values: np.ndarray
    """(tokens,). They sum to 1 over the patient."""

    @property
    def peak(self) -> float:
        return float(self.values.max(initial=0))

    def on_grid(self, merge: np.ufunc = np.add, most_cells: int = MOST_CELLS) -> tuple[np.ndarray, Box | None]:
        """The values as (rows, columns), with NaN where there is no token; and what that grid covers."""
        rows, columns = self.frame.grid
        step = max(math.ceil(math.sqrt(rows * columns / most_cells)), 1)
        shape, (down, across) = (math.ceil(rows / step), math.ceil(columns / step)), (self.cells // step).T
        grid = np.full(shape, np.nan, np.float32)
        grid[down, across] = 0
        merge.at(grid, (down, across), self.values)
        if self.frame.box is None:
            return grid, None
        left, top, right, bottom = self.frame.box
        width, height = (right - left) * shape[1] * step / columns, (bottom - top) * shape[0] * step / rows
        return grid, (left, top, left + round(width), top + round(height))


@dataclass(frozen=True)
class Region:
    """A token with much evidence, and the tokens around it."""

    source: int
    row: int
    column: int
    box: Box | None
    heat: float


def stacked(sources: Sequence[Evidence]) -> np.ndarray:
    """(sources, rows, columns), with 0 wherever there is no token."""
    grids = [source.on_grid()[0] for source in sources]
    stack = np.zeros((len(grids), *np.max([grid.shape for grid in grids], axis=0)), np.float32)
    for layer, grid in zip(stack, grids, strict=True):
        layer[: grid.shape[0], : grid.shape[1]] = np.nan_to_num(grid)
    return stack


def relative(sources: Sequence[Evidence]) -> list[Evidence]:
    """Each source's heat: its evidence, in multiples of an even spread over the patient's tokens."""
    tokens = sum(len(source.values) for source in sources)
    return [replace(source, values=source.values * tokens) for source in sources]


def scale_top(heats: Sequence[Evidence]) -> float:
    """The top of a patient's scale. It is never below 2, so that a flat map does not look like a finding."""
    return max(*(heat.peak for heat in heats), 2.0)


def top_regions(sources: Sequence[Evidence], count: int) -> list[Region]:
    """The tokens with most evidence, each outside the regions of those before it."""
    heats, regions = relative(sources), list[Region]()
    left = [heat.values.copy() for heat in heats]
    while len(regions) < count:
        peaks = [values.max(initial=-1) for values in left]
        source = int(np.argmax(peaks))
        if peaks[source] < 0:
            break
        token, heat = int(left[source].argmax()), heats[source]
        boxes = heat.frame.boxes(heat.cells, reach=1)
        box = None if boxes is None else tuple(boxes[token].tolist())
        row, column = heat.cells[token].tolist()
        regions.append(Region(source, row, column, box, float(peaks[source])))
        left[source][np.abs(heat.cells - heat.cells[token]).max(axis=1) <= (2 if box else 0)] = -1
    return regions

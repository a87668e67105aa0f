"""How much each token speaks for a verdict. It is a list over the tokens, and a grid only when one is asked for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from raamil.images.positions import Box, Frame

MOST_CELLS = 2**20
"""A grid with more is coarsened, as that of a few cells' centres on a whole slide must be."""
REACH = 1
"""A region is a token, and so many more on every side."""
_CELL_REACH = 6
"""How many tokens from its peak one cell is taken to extend, at most."""


@dataclass(frozen=True)
class Evidence:
    """One source's part of a patient's evidence."""

    frame: Frame
    cells: np.ndarray
    """(tokens, 2): rows and columns."""
    values: np.ndarray
    """(tokens,). They sum to 1 over the patient."""
    classes: np.ndarray | None = None
    """(tokens,): the class that each speaks for, from a member that can tell."""

    @property
    def peak(self) -> float:
        return float(self.values.max(initial=0))

    def at(self, region: "Region") -> float:
        """Its value in the middle of a region of the same source, which may be on another grid."""
        boxes = self.frame.boxes(self.cells)
        if region.box is None or boxes is None:
            return float(self.values[self.cells[:, 0] == region.row].sum())
        offsets = boxes[:, :2] + boxes[:, 2:] - np.add(region.box[:2], region.box[2:])
        return float(self.values[np.square(offsets, dtype=float).sum(axis=1).argmin()]) if len(boxes) else 0.0

    def on_grid(self, merge: np.ufunc = np.add, most_cells: int = MOST_CELLS) -> tuple[np.ndarray, Box | None]:
        """The values as (rows, columns), with NaN where there is no token; and what that grid covers."""
        rows, columns = self.frame.grid
        step = max(math.ceil(math.sqrt(rows * columns / most_cells)), 1)
        shape = (math.ceil(rows / step), math.ceil(columns / step))
        down, across = (self.cells // step).T
        grid = np.full(shape, np.nan, np.float32)
        grid[down, across] = 0
        merge.at(grid, (down, across), self.values)
        if self.frame.box is None:
            return grid, None
        left, top, right, bottom = self.frame.box
        width = (right - left) * shape[1] * step / columns
        height = (bottom - top) * shape[0] * step / rows
        return grid, (left, top, left + round(width), top + round(height))


@dataclass(frozen=True)
class Region:
    """A token with much evidence, and the tokens around it."""

    source: int
    token: int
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


def is_flat(sources: Sequence[Evidence]) -> bool:
    """Whether it favours none of several tokens, as that of a module that gives no evidence."""
    values = np.concatenate([source.values for source in sources])
    return len(values) > 1 and not np.ptp(values)


def scale_top(heats: Sequence[Evidence]) -> float:
    """The top of a patient's scale. It is never below 2, so that a flat map does not look like a finding."""
    return max(*(heat.peak for heat in heats), 2.0)


def top_regions(sources: Sequence[Evidence], count: int) -> list[Region]:
    """The tokens with most evidence, in that order. No two are on one cell, until the cells run out."""
    heats = relative(sources)
    regions = list[Region]()
    usual = float(np.median(np.concatenate([heat.values for heat in heats])))
    # 2 for a token that is free, 1 for one of a cell that is shown already, and 0 within a region's reach.
    standing = [np.full(len(heat.values), 2) for heat in heats]
    while len(regions) < count and (best := max(ranks.max(initial=0) for ranks in standing)):
        left = [np.where(ranks == best, heat.values, -1) for ranks, heat in zip(standing, heats, strict=True)]
        source = int(np.argmax([values.max(initial=-1) for values in left]))
        token = int(left[source].argmax())
        heat = heats[source]
        boxes = heat.frame.boxes(heat.cells, REACH)
        box = None if boxes is None else tuple(boxes[token].tolist())
        row, column = heat.cells[token].tolist()
        regions.append(Region(source, token, row, column, box, float(heat.values[token])))
        if box:
            same_cell = _same_cell(heat, token, usual)
            standing[source][same_cell] = standing[source][same_cell].clip(max=1)
        standing[source][np.abs(heat.cells - heat.cells[token]).max(axis=1) <= (2 * REACH if box else 0)] = 0
    return sorted(regions, key=lambda region: -region.heat)


def _same_cell(heat: Evidence, peak: int, usual: float) -> np.ndarray:
    """The tokens that are joined to the peak by others at least halfway up to it, on a log scale; and their rim."""
    from scipy import ndimage  # Here, since a worker or a server never looks for regions.

    offsets = heat.cells - heat.cells[peak] + _CELL_REACH
    near = np.flatnonzero(((offsets >= 0) & (offsets <= 2 * _CELL_REACH)).all(axis=1))
    high, seed = np.zeros((2, 2 * _CELL_REACH + 1, 2 * _CELL_REACH + 1), bool)
    high[tuple(offsets[near].T)] = heat.values[near] >= math.sqrt(float(heat.values[peak]) * usual)
    seed[_CELL_REACH, _CELL_REACH] = True
    joined = ndimage.binary_propagation(seed, np.ones((3, 3)), high)
    return near[ndimage.binary_dilation(joined, np.ones((3, 3)))[tuple(offsets[near].T)]]

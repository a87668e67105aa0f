"""Where a model's attention fell, in each source's own pixels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

Box = tuple[int, int, int, int]
"""Left, top, right and bottom, in a source's full-resolution pixels."""


@dataclass(frozen=True)
class AttentionMap:
    """One source's part of a patient's attention."""

    weights: np.ndarray
    """(rows, columns), with NaN where there is no token. They sum to 1 over the patient."""
    box: Box | None
    """What the grid covers. Features with no coordinates have none, and one row for each of the file's."""
    corners: np.ndarray | None = None
    """(rows, columns, 2): each token's true x and y, where another tool's tiles lie only near the grid."""
    size: tuple[int, int] | None = None


@dataclass(frozen=True)
class Region:
    """A much attended token, with the tokens around it."""

    source: int
    row: int
    column: int
    box: Box | None
    heat: float


def relative(maps: Sequence[AttentionMap]) -> list[np.ndarray]:
    """Each source's heat: its attention, in multiples of an even spread over the patient's tokens."""
    tokens = sum(int(np.isfinite(each.weights).sum()) for each in maps)
    return [each.weights * tokens for each in maps]


def peak(heat: np.ndarray) -> float:
    return float(np.nan_to_num(heat).max(initial=0))


def scale_top(heats: Sequence[np.ndarray]) -> float:
    """The top of a patient's scale. It is never below 2, so that a flat map does not look like a finding."""
    return max(*map(peak, heats), 2.0)


def top_regions(maps: Sequence[AttentionMap], count: int) -> list[Region]:
    """The most attended tokens, each outside the regions of those before it."""
    heats, regions = relative(maps), list[Region]()
    left = [np.nan_to_num(heat, nan=-1) for heat in heats]
    while len(regions) < count:
        peaks = [grid.max(initial=-1) for grid in left]
        source = int(np.argmax(peaks))
        if peaks[source] < 0:
            break
        row, column = divmod(int(left[source].argmax()), left[source].shape[1])
        regions.append(Region(source, row, column, _around(maps[source], row, column), float(peaks[source])))
        reach = 2 if maps[source].box else 0
        left[source][max(row - reach, 0) : row + reach + 1, max(column - reach, 0) : column + reach + 1] = -1
    return regions


def _around(attention: AttentionMap, row: int, column: int) -> Box | None:
    if attention.box is None:
        return None
    (rows, columns), (left, top, right, bottom) = attention.weights.shape, attention.box
    width, height = right - left, bottom - top
    if attention.corners is not None:  # Move the grid, so that this token lies where its tile did.
        x, y = attention.corners[row, column]
        left, top = round(x - column * width / columns), round(y - row * height / rows)
    x_from, x_to = _span(column, columns, width)
    y_from, y_to = _span(row, rows, height)
    most_x, most_y = attention.size or (left + x_to, top + y_to)
    return left + x_from, top + y_from, min(left + x_to, most_x), min(top + y_to, most_y)


def _span(position: int, tokens: int, pixels: int) -> tuple[int, int]:
    """The pixels under a token and its two neighbours."""
    return max(position - 1, 0) * pixels // tokens, -(-min(position + 2, tokens) * pixels // tokens)

"""Where tokens lie, in their source's own pixels."""

from dataclasses import dataclass

import numpy as np

Box = tuple[int, int, int, int]
"""Left, top, right and bottom, in a source's full-resolution pixels."""
Grid = tuple[int, int]
"""Rows and columns."""
Size = tuple[int, int]
"""Width and height."""


def fitted(box: Box, longest: int) -> Size:
    """The size of a picture of ``box``: its own, unless a side would be over ``longest``."""
    width = box[2] - box[0]
    height = box[3] - box[1]
    scale = min(longest / max(width, height), 1)
    return max(round(width * scale), 1), max(round(height * scale), 1)


@dataclass(frozen=True)
class Frame:
    """The grid that one source's tokens lie on. It can be vast and nearly empty, so nothing is stored by its cells."""

    grid: Grid
    box: Box | None = None
    """What the grid covers. Features with no coordinates have none, and one row for each of the file's."""
    blank: bool = False
    """Whether the source shows only empty glass."""
    corners: np.ndarray | None = None
    """(tokens, 2): each token's true x and y, where another tool's tiles lie only near the grid."""
    size: tuple[int, int] | None = None
    """The source's width and height, which the box may reach past."""
    source: str = ""
    """The source's key, where it has been described."""

    def boxes(self, cells: np.ndarray, reach: int = 0) -> np.ndarray | None:
        """(tokens, 2) rows and columns -> (tokens, 4): each token's box, grown by ``reach`` tokens on every side."""
        if self.box is None:
            return None
        position = cells[:, ::-1].astype(np.int64)
        tokens = np.array(self.grid[::-1])
        origin = np.array(self.box[:2])
        pixels = np.subtract(self.box[2:], self.box[:2])
        if self.corners is not None:  # Move the grid, so that each token lies where its tile did.
            origin = np.rint(self.corners - position * pixels / tokens).astype(np.int64)
        start = origin + np.maximum(position - reach, 0) * pixels // tokens
        end = origin - (-np.minimum(position + reach + 1, tokens) * pixels // tokens)
        return np.hstack([start, end if self.size is None else np.minimum(end, self.size)])

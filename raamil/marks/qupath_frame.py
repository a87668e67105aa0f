"""QuPath counts pixels from a slide's scanned area, and shows a photograph as stored, without its EXIF turn."""

from collections.abc import Sequence

from raamil.sources.source import Source

Rectangle = tuple[float, float, float, float]
"""Left, top, right and bottom."""


class QuPathFrame:
    def __init__(self, source: Source) -> None:
        self._corner = source.scanned_corner()
        self._size = source.size
        self._orientation = source.orientation()

    def from_qupath(self, box: Sequence[float]) -> Rectangle:
        return self._moved(self._mirrored(self._transposed(box)), 1)

    def to_qupath(self, box: Sequence[float]) -> Rectangle:
        return self._transposed(self._mirrored(self._moved(box, -1)))

    def _moved(self, box: Sequence[float], sign: int) -> Rectangle:
        x, y = (sign * offset for offset in self._corner)
        return box[0] + x, box[1] + y, box[2] + x, box[3] + y

    def _transposed(self, box: Sequence[float]) -> Rectangle:
        left, top, right, bottom = box
        return (top, left, bottom, right) if self._orientation in (5, 6, 7, 8) else (left, top, right, bottom)

    def _mirrored(self, box: Sequence[float]) -> Rectangle:
        left, top, right, bottom = box
        width, height = self._size
        across = (width - right, width - left) if self._orientation in (2, 3, 6, 7) else (left, right)
        down = (height - bottom, height - top) if self._orientation in (3, 4, 7, 8) else (top, bottom)
        return across[0], down[0], across[1], down[1]

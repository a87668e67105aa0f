"""What raamil asks of a slide's reader: its levels, what it says of its scale, and its pixels."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from PIL import Image

from raamil.errors import naming
from raamil.images.positions import Box, Size

_FRAME = 64  # The side of any scanner's frames is a multiple of this.
_MOST_PADDING = 4096


@dataclass(frozen=True)
class Level:
    size: Size
    downsample: float


class Scan(ABC):
    """An open file, which threads may share."""

    path: Path
    levels: list[Level]
    """From full detail down."""
    bounds: Box
    """The part of level 0 that was scanned."""
    mpp: float | None
    """The microns a pixel that the file states, however absurd."""
    power: float | None
    """The magnification that it states."""
    in_doubt: dict[int, bool]
    """The levels that may come as RGB or as YCbCr, each with whether the header says YCbCr."""
    in_ycbcr: frozenset[int] = frozenset()
    """The levels that are known to come as YCbCr."""

    def __enter__(self) -> Self:
        return self

    @abstractmethod
    def __exit__(self, *_: object) -> None: ...

    @property
    def size(self) -> Size:
        return self.levels[0].size

    def region(self, level: int, left: int, top: int, size: Size) -> Image.Image:
        """RGBA, transparent where nothing was scanned. The corner is in the level's own pixels."""
        with naming(self.path):
            region = self._decoded_region(level, left, top, size)
        if level not in self.in_ycbcr:
            return region
        *colours, alpha = region.split()
        return Image.merge("RGBA", [*Image.merge("YCbCr", colours).convert("RGB").split(), alpha])

    @abstractmethod
    def _decoded_region(self, level: int, left: int, top: int, size: Size) -> Image.Image: ...


def level_of(full: Size, size: Size, stated: float | None) -> Level:
    """A level of ``size``, whose pixels the file may state to be so many times as wide as those of level 0.

    Some writers pad each level to whole frames. The sizes then give too small a downsample, which shifts every tile.
    """
    across = full[0] / size[0]
    down = full[1] / size[1]
    by_size = Level(size, (across + down) / 2)
    if size == full or size[0] % _FRAME or size[1] % _FRAME:
        return by_size
    if stated is None or stated < 1.2:  # Some repeat the pixel size of level 0 in every level.
        if math.isclose(across, down, rel_tol=2 / min(size)):
            return by_size
        stated = 2.0 ** math.ceil(math.log2(max(across, down)) - 0.2)
    width = max(round(full[0] / stated), 1)
    height = max(round(full[1] / stated), 1)
    padding = max(abs(size[0] - width), abs(size[1] - height))
    return Level((width, height), stated) if 2 < padding <= _MOST_PADDING else by_size


def is_plausible(mpp: float | None) -> bool:
    """From beyond a 100x objective to beyond a 1x. A TIFF saved at 72 dpi states 352.8."""
    return mpp is not None and 0.05 <= mpp <= 10


def positive(text: object) -> float | None:
    """A header's number, if it is one."""
    try:
        number = float(str(text).replace(",", "."))
    except ValueError:
        return None
    return number if 0 < number < math.inf else None

"""How sources are cut into the tiles that the encoder sees. An image that is not tiled is one tile."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from raamil.errors import BagTooLarge
from raamil.images.positions import Frame, Grid
from raamil.images.stain import Recolour, StainReference, normaliser
from raamil.images.tissue import covering

MAX_TOKENS = 1_000_000
"""The most that one source may give."""


@dataclass(frozen=True)
class Tiles:
    """Some tiles of one source."""

    frame: Frame
    """The source's grid of tokens. Tiles at its edge may reach past it."""
    cells: np.ndarray
    """(tiles, 2): each tile's row and column, counted in tiles."""
    images: Iterable[Image.Image] = ()
    features: np.ndarray | None = None
    """(tiles, D), in place of the images, where another tool has encoded them."""
    side: float | None = None
    """Of a tile, in the source's own pixels. ``None`` if the source is not cut."""


@dataclass(frozen=True)
class Cut:
    """What a source needs to know of the encoder and the view. The fields are explained in ``View``."""

    tile_grid: Grid
    """The tokens of one tile."""
    input_size: tuple[int, int]
    """The width and height at which the encoder takes a tile."""
    tile: int | None = None
    mpp: float | None = None
    stain: StainReference | None = None
    edge_strips: bool | None = None
    placed: bool = True
    """Whether the model goes by the tokens' positions."""
    unlike: int | None = None

    @property
    def tokens_a_tile(self) -> int:
        return self.unlike or math.prod(self.tile_grid)

    @property
    def clusters(self) -> bool:
        """Whether a sample takes its tiles in squares of four."""
        return self.tile_grid == (1, 1) or bool(self.unlike)

    def reframed(self, tiles: Tiles) -> Frame:
        """This cut's frame for tiles that another cut gave."""
        assert tiles.frame.size is not None
        return self.frame(tiles.frame.size, tiles.side, tiles.frame.blank)

    def frame(self, size: tuple[int, int], tile: float | None, blank: bool = False) -> Frame:
        """One grid across all the tiles of ``tile`` pixels, so that neighbourhoods cross the seams."""
        if tile is None:
            return Frame(self.tile_grid, (0, 0, *size), blank, size=size)
        width, height = size
        cell_height = tile / self.tile_grid[0]
        cell_width = tile / self.tile_grid[1]
        if self.edge_strips:
            rows = covering(height, cell_height, tile)
            columns = covering(width, cell_width, tile)
        else:
            rows = max(math.floor(height / cell_height + 1e-9), 1)
            columns = max(math.floor(width / cell_width + 1e-9), 1)
        return Frame((rows, columns), (0, 0, round(columns * cell_width), round(rows * cell_height)), blank, size=size)

    def tile_counts(self, size: tuple[int, int], tile: float) -> Grid:
        """The rows and columns of tiles that it takes to cover a source."""
        rows, columns = self.frame(size, tile).grid
        return math.ceil(rows / self.tile_grid[0]), math.ceil(columns / self.tile_grid[1])

    def chosen(self, tissue: np.ndarray, quota: int | None, name: object) -> np.ndarray:
        """The tiles of specimen that are read."""
        if len(tissue) == 0:
            return np.zeros((1, 2), int)  # One tile of the glass, so that a blank picture still gets an answer.
        cells = tissue[choose(tissue, quota, self.clusters)]
        self.require_room(len(cells), name)
        return cells

    def require_room(self, tiles: int, name: object) -> None:
        if (tokens := tiles * self.tokens_a_tile) > MAX_TOKENS:
            raise BagTooLarge(
                f"{name} would give {tokens:,} tokens, over the limit of {MAX_TOKENS:,}. "
                "Bound its tiles with --max-tiles."
            )

    def recolour(self, sample: Callable[[], Image.Image], frame: Frame, name: object) -> Recolour:
        if self.stain is None or frame.blank:
            return Image.Image.copy
        return normaliser(self.stain, sample(), str(name))


def resized(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    """With antialiasing. A large image is first averaged down to three times ``size``, which is far quicker."""
    return image.resize(size, Image.Resampling.BICUBIC, reducing_gap=3)


def choose(cells: np.ndarray, quota: int | None, clustered: bool) -> np.ndarray:
    """Which of these tiles to keep, in their own order. The same tiles always give the same choice.

    Tiles of one token each are ``clustered`` in squares of four, so that they keep some neighbours.
    """
    if quota is None or len(cells) <= quota:
        return np.arange(len(cells))
    groups, group_of = np.unique(cells // (2 if clustered else 1), axis=0, return_inverse=True)
    turn = np.random.RandomState(0).permutation(len(groups))  # The one generator whose stream NumPy never changes.
    return np.sort(np.argsort(turn[group_of.ravel()], kind="stable")[:quota])

"""Cutting images and slides into the tiles that the encoder sees. An image that is not tiled is one tile."""

import io
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image

from raamil.errors import InputError
from raamil.features.encoder import Encoder
from raamil.features.view import View
from raamil.images.decoding import decoded
from raamil.images.slides import Slide
from raamil.images.stain import normaliser
from raamil.images.tissue import covering, is_glass, tissue_tiles
from raamil.nn.bag import Frame, Grid

MAX_TOKENS = 1_000_000
"""Of one source."""
TILES_A_PIECE = 128
_MOSAIC_SIDE = 4

Recolour = Callable[[Image.Image], Image.Image]


@dataclass(frozen=True)
class SourceFile:
    content: Path | bytes
    name: str
    """What messages call it."""

    @classmethod
    def at(cls, path: Path) -> "SourceFile":
        return cls(path, str(path))

    @property
    def readable(self) -> Path | BinaryIO:
        return self.content if isinstance(self.content, Path) else io.BytesIO(self.content)


@dataclass(frozen=True)
class Tiles:
    """Some tiles of one source."""

    frame: Frame
    """The source's grid of tokens. Tiles at its edge may reach past it."""
    cells: np.ndarray
    """(tiles, 2): each tile's row and column, counted in tiles."""
    images: Iterable[Image.Image]


@dataclass(frozen=True)
class Cutter:
    encoder: Encoder
    view: View
    tile_grid: Grid
    """The tokens of one tile."""

    @contextmanager
    def image(self, file: SourceFile, quota: int | None) -> Iterator[Tiles]:
        """The image stays decoded until the block ends."""
        with decoded(file.readable, file.name) as image:
            if self.view.tile is None:
                frame = Frame(self.tile_grid, (0, 0, *image.size), is_glass(image), size=image.size)
                cells, tiles = np.zeros((1, 2), int), iter([self.encoder.resized(image)])
            else:
                tissue = tissue_tiles(image, self.view.tile, self.tile_counts(image.size, self.view.tile))
                frame = self._frame(image.size, self.view.tile, blank=not tissue.any())
                cells = self._chosen(np.argwhere(tissue), quota, file.name)
                tiles = (self._image_tile(image, self.view.tile, row, column) for row, column in cells)
            yield Tiles(frame, cells, map(self._recolour(lambda: image, frame, file.name), tiles))

    def slide(self, path: Path, quota: int | None) -> list[tuple[int, Callable[[], AbstractContextManager[Tiles]]]]:
        """A slide's tiles in pieces that can be read side by side: how many each has, and what opens it."""
        with Slide(path, self.view.slide_mpp) as slide:
            side = self.tile_microns(path) / slide.mpp
            tissue = slide.tissue_tiles(side, self.tile_counts(slide.size, side))
            frame = self._frame(slide.size, side, blank=len(tissue) == 0)
            cells = self._chosen(tissue, quota, str(path))
            recolour = self._recolour(partial(self.mosaic, slide, side, tissue), frame, str(path))

        @contextmanager
        def opened(part: np.ndarray) -> Iterator[Tiles]:
            with Slide(path, self.view.slide_mpp) as slide:
                yield Tiles(frame, part, (recolour(self._slide_tile(slide, side, *cell)) for cell in part))

        parts = [cells[start : start + TILES_A_PIECE] for start in range(0, len(cells), TILES_A_PIECE)]
        return [(len(part), partial(opened, part)) for part in parts]

    def tile_microns(self, path: Path) -> float:
        """The side of this slide's tiles, or why the view has none for a slide."""
        if self.view.tile is None:
            raise InputError(
                f"{path} is a whole slide, and this model takes single fields, which it shrinks whole. Export fields "
                "like those that it was trained on (QuPath can), or train a model on slides."
            )
        if self.view.mpp is None:
            raise InputError(
                f"{path} is a whole slide, and this model was trained on images of an unknown pixel size. "
                "Give their microns a pixel with --mpp, so that the slide is read at the same scale."
            )
        return self.view.tile * self.view.mpp

    def tile_counts(self, size: tuple[int, int], side: float) -> Grid:
        """The rows and columns of tiles that it takes to cover a source."""
        rows, columns = self._frame(size, side, blank=False).grid
        return math.ceil(rows / self.tile_grid[0]), math.ceil(columns / self.tile_grid[1])

    def mosaic(self, slide: Slide, side: float, tissue: np.ndarray) -> Image.Image:
        """Tiles from all over a slide's tissue, to stand for its stain."""
        spread = np.linspace(0, len(tissue) - 1, _MOSAIC_SIDE**2).astype(int)
        tiles = [np.asarray(self._slide_tile(slide, side, *cell)) for cell in tissue[spread]]
        return Image.fromarray(np.vstack(tiles))

    def _frame(self, size: tuple[int, int], side: float, blank: bool) -> Frame:
        """One grid across all the tiles, so that neighbourhoods cross the seams. It may reach past the edge."""
        width, height = size
        cell_height, cell_width = side / self.tile_grid[0], side / self.tile_grid[1]
        if self.view.edge_strips:
            rows, columns = covering(height, cell_height, side), covering(width, cell_width, side)
        else:
            rows = max(math.floor(height / cell_height + 1e-9), 1)
            columns = max(math.floor(width / cell_width + 1e-9), 1)
        return Frame((rows, columns), (0, 0, round(columns * cell_width), round(rows * cell_height)), blank, size=size)

    def _chosen(self, tissue: np.ndarray, quota: int | None, name: str) -> np.ndarray:
        if len(tissue) == 0:
            return np.zeros((1, 2), int)  # One tile of the glass, so that a blank picture still gets an answer.
        cells = tissue[choose(tissue, quota, clustered=self.tile_grid == (1, 1))]
        if (tokens := len(cells) * math.prod(self.tile_grid)) > MAX_TOKENS:
            raise InputError(
                f"{name} would give {tokens:,} tokens, over the limit of {MAX_TOKENS:,}. "
                "Bound its tiles with --max-tiles."
            )
        return cells

    def _image_tile(self, image: Image.Image, side: int, row: int, column: int) -> Image.Image:
        """At the encoder's size. Past the image's edge the picture is mirrored, so that its scale is kept."""
        left, top = int(column) * side, int(row) * side
        part = image.crop((left, top, min(left + side, image.width), min(top + side, image.height)))
        if part.size == (side, side):
            return self.encoder.resized(part)
        height, width = self.encoder.spec.size
        scaled = (max(round(part.width * width / side), 1), max(round(part.height * height / side), 1))
        values = np.asarray(part.resize(scaled, Image.Resampling.BICUBIC))
        return Image.fromarray(np.pad(values, [(0, height - scaled[1]), (0, width - scaled[0]), (0, 0)], "symmetric"))

    def _slide_tile(self, slide: Slide, side: float, row: int, column: int) -> Image.Image:
        height, width = self.encoder.spec.size
        return slide.read((column * side, row * side, (column + 1) * side, (row + 1) * side), (width, height))

    def _recolour(self, sample: Callable[[], Image.Image], frame: Frame, name: str) -> Recolour:
        if self.view.stain is None or frame.blank:
            return lambda tile: tile
        return normaliser(self.view.stain, sample(), name)


def choose(cells: np.ndarray, quota: int | None, clustered: bool) -> np.ndarray:
    """Which of these tiles to keep, in their own order. The same tiles always give the same choice.

    Tiles of one token each are ``clustered`` in squares of four, so that they keep some neighbours.
    """
    if quota is None or len(cells) <= quota:
        return np.arange(len(cells))
    groups, group_of = np.unique(cells // (2 if clustered else 1), axis=0, return_inverse=True)
    turn = np.random.RandomState(0).permutation(len(groups))  # The one generator whose stream NumPy never changes.
    return np.sort(np.argsort(turn[group_of.ravel()], kind="stable")[:quota])

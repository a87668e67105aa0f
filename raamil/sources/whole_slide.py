"""A scanned slide, which is read tile by tile at the view's scale."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
from PIL import Image

from raamil.errors import InputError
from raamil.images import decoding, foreign_formats, slides
from raamil.images.likeness import likeness_of
from raamil.images.positions import Box, Frame, fitted
from raamil.images.scans import Scan
from raamil.images.slide_files import is_slide, open_scan
from raamil.images.slides import Slide
from raamil.sources.source import LONGEST, Source
from raamil.sources.tiles import Cut, Piece, Tiles

TILES_A_PIECE = 128
_MOSAIC_TILES = 16


@dataclass(frozen=True)
class WholeSlide(Source):
    """Before it is described, its ``mpp`` is the one to use if the file states none."""

    suffixes: ClassVar = decoding.SLIDE_SUFFIXES | foreign_formats.SLIDES.keys()
    plural: ClassVar = "whole slides"

    power: float | None = None
    """The magnification that it states."""
    states_mpp: bool = False

    @classmethod
    def claims(cls, path: Path) -> bool:
        return super().claims(path) or is_slide(path)

    @classmethod
    def at(cls, path: Path, slide_mpp: float | None) -> Self:
        return cls(path, mpp=slide_mpp)

    def described(self) -> Self:
        slide = slides.inspect_slide(self.path, self.mpp, self._scan)
        return replace(
            self,
            key=slide.key,
            colour=slide.colour,
            size=slide.size,
            mpp=slide.mpp,
            power=slide.power,
            states_mpp=slide.states_mpp,
            geometry=f"{slide.mpp:.6g}",
            likeness=likeness_of(slide.thumbnail),
        )

    def pieces(self, cut: Cut, quota: int | None) -> list[Piece]:
        with self._opened() as slide:
            tile, tissue = self._tissue(slide, cut)
            frame = cut.frame(slide.size, tile, blank=len(tissue) == 0)
            cells = cut.chosen(tissue, quota, self.path)
            recolour = cut.recolour(partial(_mosaic, slide, tile, tissue, cut), frame, self.path)

        @contextmanager
        def opened(part: np.ndarray) -> Iterator[Tiles]:
            with self._opened() as slide:
                yield Tiles(frame, part, (recolour(_tile(slide, tile, cell, cut)) for cell in part))

        parts = [cells[start : start + TILES_A_PIECE] for start in range(0, len(cells), TILES_A_PIECE)]
        return [Piece(partial(opened, part), len(part)) for part in parts]

    def frame(self, cut: Cut, quota: int | None) -> Frame:
        assert self.mpp is not None
        return cut.frame(self.size, self._tile_microns(cut) / self.mpp)

    def most_tiles(self, cut: Cut) -> float:
        return math.inf

    def require_scale(self, cut: Cut) -> None:
        self._tile_microns(cut)

    def scanned_corner(self) -> tuple[int, int]:
        with closing(self._scan(self.path)) as scan:
            return scan.bounds[:2]

    def picture(self, box: Box, longest: int = LONGEST) -> Image.Image:
        with replace(self, mpp=self.mpp or 1.0)._opened() as slide:  # A picture is cut by pixels, so any scale will do.
            return slide.read(box, fitted(box, longest))

    @contextmanager
    def stain_sample(self, cut: Cut) -> Iterator[Image.Image]:
        with self._opened() as slide:
            yield _mosaic(slide, *self._tissue(slide, cut), cut)

    def overview(self, cut: Cut, quota: int | None) -> tuple[Image.Image, int]:
        """The whole slide with the tiles that are read outlined, and how many those are."""
        with self._opened() as slide:
            tile, tissue = self._tissue(slide, cut)
            cells = cut.chosen(tissue, quota, self.path)
            return slides.draw_tiles(slide, tile, cells), len(cells)

    def _scan(self, path: Path) -> Scan:
        return open_scan(path)

    def _opened(self) -> Slide:
        return Slide(self.path, self.mpp, self._scan)

    def _tissue(self, slide: Slide, cut: Cut) -> tuple[float, np.ndarray]:
        """A tile's side in the slide's own pixels, and the tiles that hold specimen."""
        tile = self._tile_microns(cut) / slide.mpp
        return tile, slide.tissue_tiles(tile, cut.tile_counts(slide.size, tile))

    def _tile_microns(self, cut: Cut) -> float:
        if cut.tile is None:
            raise InputError(
                f"{self.path} is a whole slide, and this model takes single fields, which it shrinks whole. Export "
                "fields like those that it was trained on (QuPath can), or train a model on slides."
            )
        if cut.mpp is None:
            raise InputError(
                f"{self.path} is a whole slide, and this model was trained on images of an unknown pixel size. "
                "Give their microns a pixel with --mpp, so that the slide is read at the same scale."
            )
        return cut.tile * cut.mpp


def _tile(slide: Slide, tile: float, cell: np.ndarray, cut: Cut) -> Image.Image:
    row, column = cell
    return slide.read((column * tile, row * tile, (column + 1) * tile, (row + 1) * tile), cut.input_size)


def _mosaic(slide: Slide, tile: float, tissue: np.ndarray, cut: Cut) -> Image.Image:
    """Tiles from all over a slide's tissue, to stand for its stain."""
    spread = np.linspace(0, len(tissue) - 1, _MOSAIC_TILES).astype(int)
    return Image.fromarray(np.vstack([np.asarray(_tile(slide, tile, cell, cut)) for cell in tissue[spread]]))

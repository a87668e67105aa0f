"""A scanned slide, which is read tile by tile at the view's scale."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
from PIL import Image, ImageDraw

from raamil.errors import InputError
from raamil.images import decoding, foreign_formats, slides
from raamil.images.likeness import likeness_of
from raamil.images.positions import Box, Frame, fitted
from raamil.images.scans import Scan, is_plausible
from raamil.images.slide_files import check_complete, is_slide, open_scan
from raamil.images.stain import Recolour
from raamil.sources.source import LONGEST, Piece, Source
from raamil.sources.tiles import Cut, Tiles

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

    def scan(self) -> Scan:
        return open_scan(self.path)

    def described(self) -> Self:
        check_complete(self.path)
        with self.scan() as scan:
            mpp = slides.pixel_size(scan, self.mpp)
            key, thumbnail = slides.key_and_thumbnail(scan)
            slides.require_tissue(scan, mpp, thumbnail)
        return replace(
            self,
            key=key,
            colour=tuple(np.asarray(thumbnail).mean(axis=(0, 1)).tolist()),
            size=scan.size,
            mpp=mpp,
            power=scan.power,
            states_mpp=is_plausible(scan.mpp),
            geometry=f"{mpp:.6g}",
            likeness=likeness_of(thumbnail),
        )

    def pieces(self, cut: Cut, quota: int | None) -> list[Piece]:
        with self.scan() as scan:
            side, tissue = self._tissue(scan, cut)
            frame = cut.frame(scan.size, side, blank=len(tissue) == 0)
            cells = cut.chosen(tissue, quota, self.path)
            recolour = cut.recolour(partial(_mosaic, scan, side, tissue, cut), frame, self.path)
        read = partial(WholeSlide._tiles, cut=cut, side=side, frame=frame, recolour=recolour)
        parts = np.split(cells, range(TILES_A_PIECE, len(cells), TILES_A_PIECE))
        return [Piece(self, len(part), partial(read, cells=part)) for part in parts]

    def frame(self, cut: Cut, quota: int | None) -> Frame:
        assert self.mpp is not None
        return cut.frame(self.size, self._tile_microns(cut) / self.mpp)

    def most_tiles(self, cut: Cut) -> float:
        return math.inf

    def require_scale(self, cut: Cut) -> None:
        self._tile_microns(cut)

    def scanned_corner(self) -> tuple[int, int]:
        with self.scan() as scan:
            return scan.bounds[:2]

    def picture(self, box: Box, longest: int = LONGEST) -> Image.Image:
        with self.scan() as scan:
            return slides.read(scan, box, fitted(box, longest))

    @contextmanager
    def stain_sample(self, cut: Cut) -> Iterator[Image.Image]:
        with self.scan() as scan:
            yield _mosaic(scan, *self._tissue(scan, cut), cut)

    def overview(self, cut: Cut, quota: int | None) -> tuple[Image.Image, int]:
        """The whole slide with the tiles that are read outlined, and how many those are."""
        with self.scan() as scan:
            side, tissue = self._tissue(scan, cut)
        cells = cut.chosen(tissue, quota, self.path)
        eight_a_tile = 8 * max(scan.size) / side
        picture = self.picture((0, 0, *scan.size), int(np.clip(eight_a_tile, 1600, 4000)))
        pen = ImageDraw.Draw(picture)
        for cell in cells:
            pen.rectangle(_box(cell, side * picture.width / scan.size[0]), outline=(0, 140, 60))
        return picture, len(cells)

    @contextmanager
    def _tiles(self, cut: Cut, side: float, frame: Frame, recolour: Recolour, cells: np.ndarray) -> Iterator[Tiles]:
        with self.scan() as scan:
            images = (slides.read(scan, _box(cell, side), cut.input_size) for cell in cells)
            yield Tiles(frame, cells, map(recolour, images), side=side)

    def _tissue(self, scan: Scan, cut: Cut) -> tuple[float, np.ndarray]:
        """A tile's side in the slide's own pixels, and the tiles that hold specimen."""
        mpp = slides.pixel_size(scan, self.mpp)
        side = self._tile_microns(cut) / mpp
        return side, slides.tissue_tiles(scan, mpp, side, cut.tile_counts(scan.size, side))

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


def _box(cell: np.ndarray, side: float) -> tuple[float, float, float, float]:
    row, column = cell.tolist()
    return column * side, row * side, (column + 1) * side, (row + 1) * side


def _mosaic(scan: Scan, side: float, tissue: np.ndarray, cut: Cut) -> Image.Image:
    """Tiles from all over a slide's tissue, to stand for its stain."""
    spread = tissue[np.linspace(0, len(tissue) - 1, _MOSAIC_TILES).astype(int)]
    tiles = [np.asarray(slides.read(scan, _box(cell, side), cut.input_size)) for cell in spread]
    return Image.fromarray(np.vstack(tiles))

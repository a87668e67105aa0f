"""A photograph of one field."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np
from PIL import Image

from raamil.images import decoding, foreign_formats, pillow_images
from raamil.images.likeness import likeness_of
from raamil.images.masks import is_mask
from raamil.images.pixels import pixel_key
from raamil.images.positions import Box, Frame, fitted
from raamil.images.tissue import is_glass, tissue_tiles
from raamil.sources.source import LONGEST, Piece, Source
from raamil.sources.tiles import Cut, Tiles, resized


@dataclass(frozen=True)
class Picture(Source):
    suffixes: ClassVar = decoding.SUFFIXES | foreign_formats.PICTURES.keys()
    plural: ClassVar = "images"

    def described(self) -> Self:
        with self._decoded() as image:
            counts = np.array(image.histogram()).reshape(3, 256)
            shares = counts / (image.width * image.height)
            levels = np.arange(256)
            colour = shares @ levels
            variances = (shares * (levels - colour[:, None]) ** 2).sum(axis=1)
            blank = bool(variances.max() < 1.5**2)
            dark = bool(shares[:, 64:].sum() < 1e-4)  # A hot pixel changes nothing.
            # A mask of the labels 0, 1 and 2 is dark and grey. A photograph of too few bits is dark and has colour.
            mask_like = is_mask(image, counts) and (np.ptp(colour) < 0.01 if dark else not blank)
            return replace(
                self,
                key=pixel_key(image),
                colour=tuple(colour.tolist()),
                blank=blank,
                size=image.size,
                dark=dark,
                mask_like=bool(mask_like),
                likeness="" if blank else likeness_of(image),
            )

    def pieces(self, cut: Cut, quota: int | None) -> list[Piece]:
        most = int(min(self.most_tiles(cut), quota or math.inf))
        return [Piece(self, most, partial(Picture._tiles, cut=cut, quota=quota))]

    def frame(self, cut: Cut, quota: int | None) -> Frame:
        return cut.frame(self.size, cut.tile)

    def most_tiles(self, cut: Cut) -> float:
        return math.prod(cut.tile_counts(self.size, cut.tile)) if cut.tile else 1

    def picture(self, box: Box, longest: int = LONGEST) -> Image.Image:
        with self._decoded() as image:
            shown = Image.new("RGB", (box[2] - box[0], box[3] - box[1]), "white")
            shown.paste(image, (-box[0], -box[1]))
        return resized(shown, fitted(box, longest))

    def whole_field(self, frame: Frame) -> Image.Image | None:
        return frame.size and self.picture((0, 0, *frame.size), max(frame.size))

    def orientation(self) -> object:
        try:
            with self.path.open("rb") as file:
                return pillow_images.orientation_of(pillow_images.open_image(file))
        except Exception:  # Pillow does not open every TIFF.
            return None

    def stain_sample(self, cut: Cut) -> AbstractContextManager[Image.Image]:
        return self._decoded()

    def _decoded(self) -> AbstractContextManager[Image.Image]:
        return decoding.decoded(self.readable, str(self.path))

    @contextmanager
    def _tiles(self, cut: Cut, quota: int | None) -> Iterator[Tiles]:
        """The image stays decoded until the block ends."""
        with self._decoded() as image:
            if cut.tile is None:
                frame = cut.frame(image.size, None, is_glass(image))
                cells = np.zeros((1, 2), int)
                tiles = iter([resized(image, cut.input_size)])
            else:
                tissue = tissue_tiles(image, cut.tile, cut.tile_counts(image.size, cut.tile))
                frame = cut.frame(image.size, cut.tile, blank=not tissue.any())
                cells = cut.chosen(np.argwhere(tissue), quota, self.path)
                tiles = (_tile(image, cut.tile, row, column, cut.input_size) for row, column in cells)
            yield Tiles(frame, cells, map(cut.recolour(lambda: image, frame, self.path), tiles), side=cut.tile)


def _tile(image: Image.Image, tile: int, row: int, column: int, size: tuple[int, int]) -> Image.Image:
    """At ``size``. Past the image's edge the picture is mirrored, so that its scale is kept."""
    left = int(column) * tile
    top = int(row) * tile
    part = image.crop((left, top, min(left + tile, image.width), min(top + tile, image.height)))
    if part.size == (tile, tile):
        return resized(part, size)
    width, height = size
    scaled = (max(round(part.width * width / tile), 1), max(round(part.height * height / tile), 1))
    values = np.asarray(part.resize(scaled, Image.Resampling.BICUBIC))
    return Image.fromarray(np.pad(values, [(0, height - scaled[1]), (0, width - scaled[0]), (0, 0)], "symmetric"))

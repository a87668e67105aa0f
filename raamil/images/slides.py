"""Whole slides: their scale, their tissue and their hash.

Label and macro images can show a patient's name, and are never read.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image, ImageDraw

from raamil.errors import FileError
from raamil.images import tissue
from raamil.images.positions import Box
from raamil.images.scans import Scan
from raamil.images.slide_files import check_complete, is_plausible, open_scan

THUMBNAIL = 512
MPP_AT_1X = 10
"""Scanners' 20x is about 0.5 microns a pixel, and their 40x 0.25."""

_BLOCK = 2048  # Side of the largest piece in memory. The key depends on it.
_KEY_PIXELS = 2**24  # The key covers the finest level that is no larger.
_SAMPLE_MICRONS = 4  # Tissue is sought at about half a lymphocyte's width.
_LEVEL_TOLERANCE = 1.05  # A level of downsample 4.002 serves a request for 4.

Opener = Callable[[Path], Scan]
Block = tuple[int, int, Image.Image]
"""A piece of a level: its left and top in that level's pixels, and its RGBA pixels."""


class NoTissue(FileError):
    """A slide that reads well, and is empty."""


@dataclass(frozen=True)
class SlideFacts:
    key: str
    """A hash of pixels: the same under any file name, pixel size or view."""
    size: tuple[int, int]
    mpp: float
    power: float | None
    states_mpp: bool
    colour: tuple[float, ...]
    """Mean red, green and blue."""
    thumbnail: Image.Image


class Slide:
    """An open slide, which threads may share.

    Where its pixel size is missing or absurd, ``mpp`` stands in, or else the usual one for its magnification.
    """

    def __init__(self, path: Path, mpp: float | None = None, opener: Opener = open_scan) -> None:
        self.path = path
        self._scan = opener(path)
        self._sizes = [level.size for level in self._scan.levels]
        self._downsamples = [level.downsample for level in self._scan.levels]
        self.size = self._sizes[0]
        self.mpp = self._pixel_size(mpp)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._scan.close()

    def tissue_tiles(self, side: float, grid: tuple[int, int] | None = None) -> np.ndarray:
        """(row, column) of each tile of ``side`` level-0 pixels that holds specimen, in row-major order.

        ``grid`` is how many rows and columns are searched. By default they cover the slide.
        """
        grid = grid or (tissue.covering(self.size[1], side), tissue.covering(self.size[0], side))
        counts = np.zeros(grid, int)
        for ys, xs in self._specimen(min(_SAMPLE_MICRONS / self.mpp, side / 8)):
            counts += tissue.samples_a_tile(ys, xs, side, grid)
        return np.argwhere(counts >= tissue.MIN_SAMPLES)

    def read(self, box: tuple[float, float, float, float], size: tuple[int, int]) -> Image.Image:
        """The level-0 ``box`` (left, top, right, bottom) as an RGB image of ``size``, white where not scanned."""
        left, top, right, bottom = box
        level = self._level_for(min((right - left) / size[0], (bottom - top) / size[1]))
        downsample = self._downsamples[level]
        x = round(left / downsample)
        y = round(top / downsample)
        width = max(round((right - left) / downsample), 1)
        height = max(round((bottom - top) / downsample), 1)
        if width * height > _BLOCK**2:
            area = (x, y, x + width, y + height)
            return _assembled(self._blocks(level, area), area, size)
        region = tissue.flattened(self._scan.region(level, x, y, (width, height)), "white")
        return region.resize(size, Image.Resampling.BICUBIC, reducing_gap=1)

    def overview(self, longest: int) -> Image.Image:
        """All of level 0, at most ``longest`` pixels a side."""
        return self.read((0, 0, *self.size), _fitted(self.size, longest))

    def _pixel_size(self, given: float | None) -> float:
        stated = self._scan.mpp
        power = self._scan.power
        if stated and is_plausible(stated):
            return stated
        if given:
            return given
        if power and is_plausible(MPP_AT_1X / power):
            return MPP_AT_1X / power
        self.close()
        fault = f"states {stated:.4g} microns a pixel, as no scanner has" if stated else "states no pixel size"
        fix = "Give the true one with --slide-mpp MICRONS: about 0.25 for a 40x scan, and 0.5 for 20x."
        raise FileError(self.path, fault, fix)

    def _level_for(self, downsample: float) -> int:
        fine_enough = [level for level, each in enumerate(self._downsamples) if each <= downsample * _LEVEL_TOLERANCE]
        return max(fine_enough, default=0)

    def _blocks(self, level: int, area: Box | None = None, side: int = _BLOCK) -> Iterator[Block]:
        """The scanned part of a level, or of an ``area`` in its pixels."""
        scanned = (np.array(self._scan.bounds) / self._downsamples[level]).astype(int)
        area = area or (0, 0, *self._sizes[level])
        left, top = np.maximum(scanned[:2], area[:2]).tolist()
        right, bottom = np.minimum(scanned[2:], area[2:]).tolist()
        for y in range(top, bottom, side):
            for x in range(left, right, side):
                yield x, y, self._scan.region(level, x, y, (min(side, right - x), min(side, bottom - y)))

    def _probes(self) -> list[Image.Image]:
        boxes = tissue.probe_boxes(self._scan.bounds)
        return [self._scan.region(0, left, top, (right - left, bottom - top)) for left, top, right, bottom in boxes]

    def _specimen(self, sample: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Block by block, the level-0 y and x of the samples, about ``sample`` pixels wide, that show specimen."""
        glass = tissue.find_slide_glass(self._probes())
        level = self._level_for(sample)
        downsample = self._downsamples[level]
        factor = max(round(sample / downsample), 1)
        for left, top, block in self._blocks(level, side=_BLOCK // factor * factor):
            reduced = tissue.flattened(block, tissue.backdrop(glass)).reduce(factor)
            rows, columns = np.nonzero(tissue.specimen(reduced, glass, factor * downsample))
            yield (top + (rows + 0.5) * factor) * downsample, (left + (columns + 0.5) * factor) * downsample

    def key_and_thumbnail(self) -> tuple[str, Image.Image]:
        """The key covers one whole level and the probes of level 0. The hold-out record keeps it: never change it."""
        digest = hashlib.sha256(f"slide {self.size[0]}x{self.size[1]}:".encode())
        for probe in self._probes():
            digest.update(probe.tobytes())

        def hashed(block: Block) -> Block:
            digest.update(block[2].tobytes())
            return block

        small = [level for level, (width, height) in enumerate(self._sizes) if width * height <= _KEY_PIXELS]
        level = min(small, default=len(self._sizes) - 1)
        blocks = map(hashed, self._blocks(level))
        thumbnail = _assembled(blocks, (0, 0, *self._sizes[level]), _fitted(self.size, THUMBNAIL))
        return digest.hexdigest()[:32], thumbnail


def inspect_slide(path: Path, mpp: float | None = None, opener: Opener = open_scan) -> SlideFacts:
    """Describe a slide, or raise an ``InputError`` if it is incomplete, unreadable, fluorescent or empty."""
    check_complete(path)
    with Slide(path, mpp, opener) as slide:
        key, thumbnail = slide.key_and_thumbnail()
        if _is_dark_field(thumbnail):
            cause = "is dark, as a fluorescence scan is, and raamil finds tissue only on bright glass"
            raise FileError(path, cause, "Remove it, or export its fields as PNG or TIFF and use those.")
        if not any(len(ys) >= tissue.MIN_SAMPLES for ys, _ in slide._specimen(_SAMPLE_MICRONS / slide.mpp)):
            raise NoTissue(path, "shows no tissue, only empty glass", "Scan it again, or remove it.")
        colour = np.asarray(thumbnail).mean(axis=(0, 1))
        power = slide._scan.power
        states_mpp = is_plausible(slide._scan.mpp)
        return SlideFacts(key, slide.size, slide.mpp, power, states_mpp, tuple(colour.tolist()), thumbnail)


def _fitted(size: tuple[int, int], longest: int) -> tuple[int, int]:
    scale = min(longest / max(size), 1)
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


def _assembled(blocks: Iterable[Block], area: Box, size: tuple[int, int]) -> Image.Image:
    """A level's ``area`` at ``size``, shrunk one block at a time."""
    picture = Image.new("RGB", size, "white")
    origin = np.array(area[:2])
    scale = size / (area[2:] - origin)
    for x, y, block in blocks:
        start = np.rint(((x, y) - origin) * scale).astype(int)
        end = np.rint(((x + block.width, y + block.height) - origin) * scale).astype(int)
        width, height = np.maximum(end - start, 1).tolist()
        small = tissue.flattened(block, "white").resize((width, height), Image.Resampling.BILINEAR, reducing_gap=2)
        picture.paste(small, start.tolist())
    return picture


def _is_dark_field(thumbnail: Image.Image) -> bool:
    """Mostly black, and dim elsewhere. A bright-field scan with black padding is bright elsewhere."""
    grey = np.asarray(thumbnail.convert("L"))
    scanned = grey[grey < 255]
    black, dim, bright = np.histogram(scanned, [0, 20, 100, 255])[0]
    return bool(black > dim + bright and dim >= bright and black > grey.size / 20)


def draw_tiles(slide: Slide, side: float, tiles: np.ndarray) -> Image.Image:
    """The slide's overview, with the (row, column) ``tiles`` of ``side`` level-0 pixels outlined."""
    longest = int(np.clip(8 * max(slide.size) / side, 1600, 4000))  # Eight pixels a tile, where that fits.
    picture = slide.overview(longest)
    step = side * picture.width / slide.size[0]
    pen = ImageDraw.Draw(picture)
    for row, column in tiles.tolist():
        pen.rectangle((column * step, row * step, (column + 1) * step, (row + 1) * step), outline=(0, 140, 60))
    return picture

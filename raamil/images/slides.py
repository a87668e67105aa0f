"""What is read from an open slide: its scale, its pixels at any scale, its tissue and its hash.

Label and macro images can show a patient's name, and are never read.
"""

import hashlib
from collections.abc import Iterable, Iterator

import numpy as np
from PIL import Image

from raamil.errors import FileError
from raamil.images import tissue
from raamil.images.positions import Box, Grid, Size, fitted
from raamil.images.scans import Scan, is_plausible

MPP_AT_1X = 10
"""Scanners' 20x is about 0.5 microns a pixel, and their 40x 0.25."""

_THUMBNAIL = 512
_BLOCK = 2048  # Side of the largest piece in memory. The key depends on it.
_KEY_PIXELS = 2**24  # The key covers the finest level that is no larger.
_SAMPLE_MICRONS = 4  # Tissue is sought at about half a lymphocyte's width.
_LEVEL_TOLERANCE = 1.05  # A level of downsample 4.002 serves a request for 4.

_Block = tuple[int, int, Image.Image]
"""A piece of a level: its left and top in that level's pixels, and its RGBA pixels."""


def pixel_size(scan: Scan, given: float | None) -> float:
    """In microns: the one stated, else the one given, else the usual one for its magnification."""
    if scan.mpp and is_plausible(scan.mpp):
        return scan.mpp
    if given:
        return given
    if scan.power and is_plausible(MPP_AT_1X / scan.power):
        return MPP_AT_1X / scan.power
    fault = f"{scan.mpp:.4g} microns a pixel, as no scanner has" if scan.mpp else "no pixel size"
    fix = "Give the true one with --slide-mpp MICRONS: about 0.25 for a 40x scan, and 0.5 for 20x."
    raise FileError(scan.path, f"states {fault}", fix)


def read(scan: Scan, box: tuple[float, float, float, float], size: Size) -> Image.Image:
    """The level-0 ``box`` as an RGB image of ``size``, white where nothing was scanned."""
    left, top, right, bottom = box
    level = _level_for(scan, min((right - left) / size[0], (bottom - top) / size[1]))
    downsample = scan.levels[level].downsample
    x = round(left / downsample)
    y = round(top / downsample)
    width = max(round((right - left) / downsample), 1)
    height = max(round((bottom - top) / downsample), 1)
    if width * height > _BLOCK**2:
        area = (x, y, x + width, y + height)
        return _assembled(_blocks(scan, level, area), area, size)
    region = tissue.flattened(scan.region(level, x, y, (width, height)), "white")
    return region.resize(size, Image.Resampling.BICUBIC, reducing_gap=1)


def tissue_tiles(scan: Scan, mpp: float, side: float, grid: Grid) -> np.ndarray:
    """(row, column) of each tile of ``side`` level-0 pixels that holds specimen, row by row."""
    counts = np.zeros(grid, int)
    for ys, xs in _specimen(scan, min(_SAMPLE_MICRONS / mpp, side / 8)):
        counts += tissue.samples_a_tile(ys, xs, side, grid)
    return np.argwhere(counts >= tissue.MIN_SAMPLES)


def require_tissue(scan: Scan, mpp: float, thumbnail: Image.Image) -> None:
    grey = np.asarray(thumbnail.convert("L"))
    black, dim, bright = np.histogram(grey[grey < 255], [0, 20, 100, 255])[0]
    # A bright-field scan with black padding is mostly black too, but bright elsewhere.
    if black > dim + bright and dim >= bright and black > grey.size / 20:
        cause = "is dark, as a fluorescence scan is, and raamil finds tissue only on bright glass"
        fix = "Remove it, or export its fields as PNG or TIFF and use those."
        raise FileError(scan.path, cause, fix)
    if not any(len(ys) >= tissue.MIN_SAMPLES for ys, _ in _specimen(scan, _SAMPLE_MICRONS / mpp)):
        raise FileError(scan.path, "shows no tissue, only empty glass", "Scan it again, or remove it.")


def key_and_thumbnail(scan: Scan) -> tuple[str, Image.Image]:
    """The key covers one whole level and the probes. The hold-out record keeps it: never change it."""
    width, height = scan.size
    digest = hashlib.sha256(f"slide {width}x{height}:".encode())
    for probe in _probes(scan):
        digest.update(probe.tobytes())

    def hashed(block: _Block) -> _Block:
        digest.update(block[2].tobytes())
        return block

    sizes = [level.size for level in scan.levels]
    small = [level for level, size in enumerate(sizes) if size[0] * size[1] <= _KEY_PIXELS]
    level = min(small, default=len(sizes) - 1)
    blocks = map(hashed, _blocks(scan, level))
    thumbnail = _assembled(blocks, (0, 0, *sizes[level]), fitted((0, 0, width, height), _THUMBNAIL))
    return digest.hexdigest()[:32], thumbnail


def _level_for(scan: Scan, downsample: float) -> int:
    most = downsample * _LEVEL_TOLERANCE
    return max((level for level, each in enumerate(scan.levels) if each.downsample <= most), default=0)


def _blocks(scan: Scan, level: int, area: Box | None = None, side: int = _BLOCK) -> Iterator[_Block]:
    """The scanned part of a level, or of an ``area`` in its pixels."""
    scanned = (np.array(scan.bounds) / scan.levels[level].downsample).astype(int)
    area = area or (0, 0, *scan.levels[level].size)
    left, top = np.maximum(scanned[:2], area[:2]).tolist()
    right, bottom = np.minimum(scanned[2:], area[2:]).tolist()
    for y in range(top, bottom, side):
        for x in range(left, right, side):
            yield x, y, scan.region(level, x, y, (min(side, right - x), min(side, bottom - y)))


def _probes(scan: Scan) -> list[Image.Image]:
    boxes = tissue.probe_boxes(scan.bounds)
    return [scan.region(0, x, y, (right - x, bottom - y)) for x, y, right, bottom in boxes]


def _specimen(scan: Scan, sample: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Block by block, the level-0 y and x of specimen, in samples about ``sample`` pixels wide."""
    glass = tissue.find_slide_glass(_probes(scan))
    level = _level_for(scan, sample)
    downsample = scan.levels[level].downsample
    factor = max(round(sample / downsample), 1)
    for left, top, block in _blocks(scan, level, side=_BLOCK // factor * factor):
        ys, xs = tissue.specimen(block, glass, factor, downsample)
        yield (top + ys) * downsample, (left + xs) * downsample


def _assembled(blocks: Iterable[_Block], area: Box, size: Size) -> Image.Image:
    """A level's ``area`` at ``size``, shrunk one block at a time."""
    picture = Image.new("RGB", size, "white")
    origin = np.array(area[:2])
    scale = size / (area[2:] - origin)
    for x, y, block in blocks:
        start = np.rint(((x, y) - origin) * scale).astype(int)
        end = np.rint(((x + block.width, y + block.height) - origin) * scale).astype(int)
        shrunk = np.maximum(end - start, 1).tolist()
        small = tissue.flattened(block, "white").resize(shrunk, Image.Resampling.BILINEAR, reducing_gap=2)
        picture.paste(small, start.tolist())
    return picture

"""A patient's pictures: each region in its surroundings, and overviews of the files that hold them."""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from PIL import Image

from raamil import heatmaps
from raamil.cohort.patients import Patient
from raamil.ensemble import Prediction
from raamil.images.evidence import Evidence, Region, relative, scale_top
from raamil.images.positions import Box
from raamil.marks.annotations import short_paths
from raamil.sources.source import Source

OVERVIEW_SIDE, HEAT_SIDE = 900, 200
SURROUNDINGS = (288, 576)
"""The least and the most pixels a side around a region, unless twice the region's own side is more."""
_LARGEST_PICTURE = 1152
_LEAST_CLOSE_UP = 96


@dataclass(frozen=True)
class Crop:
    picture: bytes
    corner: tuple[int, int]
    size: tuple[int, int]
    outline: Sequence[float]
    """The region's left, top, width and height, in per cent of the picture's."""
    spot: Sequence[float]
    """The left and top of the region's centre, likewise."""
    close_up: Sequence[float]
    """The picture's left, top and width, in per cent of a square that shows little more than the region."""
    bar: tuple[float, float] | None
    """A scale bar's length: in microns, and in per cent of the picture's width."""


@dataclass(frozen=True)
class ShownRegion:
    number: int
    image: str
    centre: tuple[int, int] | None
    """That of its strongest token."""
    found: Region
    weak: bool
    """Its evidence is under twice an even spread, or under a tenth of the first region's."""
    crop: Crop | None
    """A feature file has none."""


@dataclass(frozen=True)
class Overview:
    image: str
    size: tuple[int, int]
    picture: bytes | None
    heat: bytes
    pins: dict[int, list[float]]
    """By region, its left, top, width and height in per cent."""


@dataclass(frozen=True)
class Gallery:
    regions: Sequence[ShownRegion] = ()
    overviews: Sequence[Overview] = ()


def gallery_of(patient: Patient, prediction: Prediction, count: int, mpp: float | None) -> Gallery:
    """``mpp`` is that of images which do not state theirs."""
    heats = relative(prediction.shown)
    names = short_paths(patient)
    regions = dict(enumerate(prediction.regions(count), 1))
    shown = []
    for number, region in regions.items():
        source, box = patient.sources[region.source], region.box
        boxes = heats[region.source].frame.boxes(heats[region.source].cells)
        centre = None if boxes is None else tuple((boxes[region.token].reshape(2, 2).sum(axis=0) // 2).tolist())
        crop = _crop(source, box, centre, source.mpp or mpp) if box and centre else None
        weak = region.heat < max(2, regions[1].heat / 10)
        shown.append(ShownRegion(number, names[source], centre, region, weak, crop))
    overviews = []
    for index in dict.fromkeys(region.source for region in regions.values()) or [0]:
        in_source = {number: region for number, region in regions.items() if region.source == index}
        if heats[index].frame.box is not None:
            source = patient.sources[index]
            overviews.append(_overview(source, names[source], heats[index], scale_top(heats), in_source))
    return Gallery(shown, overviews)


def _crop(source: Source, box: Box, centre: tuple[int, int], mpp: float | None) -> Crop | None:
    longest = max(box[2] - box[0], box[3] - box[1])
    width, height = (min(max(int(np.clip(3 * longest, *SURROUNDINGS)), 2 * longest), whole) for whole in source.size)
    x, y = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2
    left = int(np.clip(x - width / 2, 0, source.size[0] - width))
    top = int(np.clip(y - height / 2, 0, source.size[1] - height))
    around = (left, top, left + width, top + height)
    if (image := source.picture(around, _LARGEST_PICTURE)) is None:
        return None
    side = min(max(1.5 * longest, _LEAST_CLOSE_UP), max(min(width, height), longest))
    offsets = np.clip([x - left - side / 2, y - top - side / 2], 0, [width - side, height - side])
    close_up = [*(-100 * offsets / side).tolist(), 100 * width / side]
    bar = _scale_bar(width * mpp) if mpp else None
    picture = _webp(image, 85)
    spot = _within((*centre, *centre), around)[:2]
    return Crop(picture, (left, top), (width, height), _within(box, around), spot, close_up, bar)


def _scale_bar(microns: float) -> tuple[float, float]:
    power = 10 ** math.floor(math.log10(microns / 3))
    length = max(step * power for step in (1, 2, 5) if step * power <= microns / 3)
    return length, 100 * length / microns


def _overview(source: Source, name: str, heat: Evidence, top: float, regions: dict[int, Region]) -> Overview:
    grid, box = heat.on_grid(np.maximum, most_cells=HEAT_SIDE**2)
    assert box is not None
    levels = np.clip(np.nan_to_num(grid) / top, 0, 1)
    colours = colormaps[heatmaps.COLOURS](levels, bytes=True)
    image = source.picture(box, OVERVIEW_SIDE)
    # Over a picture, weak evidence is clear so that the stain shows. With none, every tile is drawn.
    colours[..., 3] = 180 * np.sqrt(levels) if image else 255 * ~np.isnan(grid)
    picture = _webp(image, 65) if image else None
    pins = {number: _within(region.box, box) for number, region in regions.items() if region.box}
    return Overview(name, (box[2] - box[0], box[3] - box[1]), picture, _webp(Image.fromarray(colours), None), pins)


def _within(box: Box, outer: Box) -> list[float]:
    start, end = np.clip(np.reshape(box, (2, 2)), outer[:2], outer[2:])
    return (100 * np.array([start - outer[:2], end - start]) / np.subtract(outer[2:], outer[:2])).ravel().tolist()


def _webp(image: Image.Image, quality: int | None) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "WEBP", quality=quality or 50, lossless=quality is None, method=2, exif=b"", xmp=b"")
    return buffer.getvalue()

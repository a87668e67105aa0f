"""Tiled TIFFs through tifffile: those with a page for each colour or plane, or levels that OpenSlide misses."""

import math
import re
from contextlib import ExitStack
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from PIL import Image
from tifffile import COMPRESSION, PHOTOMETRIC, RESUNIT, TiffFile, TiffPage, TiffPageSeries

from raamil.errors import Refusal, naming
from raamil.images.pixels import eight_bit
from raamil.images.positions import Size
from raamil.images.scans import Scan, level_of, positive
from raamil.images.tiffs import area, same_shape, size_of, stated_bits

JPEG_2000 = {33003, 33004, 33005, 34712}
"""TIFF's compression codes for it."""

_CACHED_BYTES = 32 * 2**20
_MOST_TILE_PIXELS = 2**26
_TILES_JUDGED = 8
_MICRONS_IN = {"nm": 1e-3, "µm": 1, "μm": 1, "um": 1, "mm": 1e3, "cm": 1e4, "m": 1e6}
_MICRONS_A_UNIT: dict[int, float] = {RESUNIT.INCH: 25400, RESUNIT.CENTIMETER: 1e4, RESUNIT.MILLIMETER: 1e3}
_NO_SPECIMEN = re.compile("label|macro|thumbnail|overview|preview", re.IGNORECASE)
_EXPORT = "Export it as an RGB pyramid of one plane, as QuPath can."
_PRIMARIES = {"r": 0, "red": 0, "g": 1, "green": 1, "b": 2, "blue": 2, 0xFF0000: 0, 0x00FF00: 1, 0x0000FF: 2}


class TiffScan(Scan):
    """The file's largest image. Of several focal planes it is the sharpest."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._tiff = open_tiff(path)
        with naming(path), ExitStack() as on_error:
            on_error.enter_context(self._tiff)
            self._tiff.filehandle.set_lock(True)
            series = main_series(self._tiff)
            _refuse_other_scenes(self._tiff, series)
            first = series.keyframe
            _refuse_other_colours(first)
            wanted = _sharpest(series, _planes(series))
            self._pages = [_pages_of(level, wanted) for level in _levels(self._tiff, series)]
            on_error.pop_all()
        full = size_of(first)
        finest = tagged_mpp(first)
        spacings = {size_of(pages[0]): tagged_mpp(pages[0]) for pages in self._pages}
        self.levels = [level_of(full, size, finest and mpp and mpp / finest) for size, mpp in spacings.items()]
        self.bounds = (0, 0, *full)
        self.mpp, self.power = stated_scale(series)
        self.in_doubt = {
            level: _states_ycbcr(page)
            for level, (page, *_) in enumerate(self._pages)
            if page.compression in JPEG_2000 and page.samplesperpixel >= 3
        }
        self._bits = stated_bits(first)
        self._tile = lru_cache(max(_CACHED_BYTES // (4 * first.tilewidth * first.tilelength), 4))(self._read_tile)

    def _decoded_region(self, level: int, left: int, top: int, size: Size) -> Image.Image:
        page = self._pages[level][0]
        right = min(left + size[0], page.imagewidth)
        bottom = min(top + size[1], page.imagelength)
        rows = range(max(top, 0) // page.tilelength, math.ceil(bottom / page.tilelength))
        columns = range(max(left, 0) // page.tilewidth, math.ceil(right / page.tilewidth))
        region = Image.new("RGBA", size)
        for row, column in product(rows, columns):
            if tile := self._tile(level, row, column):
                region.paste(tile, (column * page.tilewidth - left, row * page.tilelength - top))
        return region

    def __exit__(self, *_: object) -> None:
        self._tile = self._read_tile  # type: ignore[assignment]
        self._tiff.close()

    def _read_tile(self, level: int, row: int, column: int) -> Image.Image | None:
        """None where the scanner stored none."""
        page = self._pages[level][0]
        across = math.ceil(page.imagewidth / page.tilewidth)
        down = math.ceil(page.imagelength / page.tilelength)
        indices = range(row * across + column, len(page.dataoffsets), across * down)  # Colours may be stored apart.
        parts = [_decoded(each, index) for each in self._pages[level] for index in indices]
        if any(part is None for part in parts):
            return None
        height = page.imagelength - row * page.tilelength
        width = page.imagewidth - column * page.tilewidth
        values = np.concatenate(parts, axis=-1)[0, :height, :width]
        values = values[..., :3] if values.shape[-1] >= 3 else values[..., 0]
        if self._bits < page.bitspersample:
            values = np.minimum(values, 2**self._bits - 1)
        if values.dtype != np.uint8:
            values = eight_bit(values, self._bits)
        return Image.fromarray(values).convert("RGBA")


def open_tiff(path: Path) -> TiffFile:
    return TiffFile(path, is_svs=False)  # tifffile would take an SVS's second page for a thumbnail, whatever it is.


def main_series(tiff: TiffFile) -> TiffPageSeries:
    return max(tiff.series, key=lambda series: area(series.keyframe))


def tagged_mpp(page: TiffPage) -> float | None:
    pixels, length = page.tags.valueof("XResolution", (0, 0))
    return positive(pixels and _MICRONS_A_UNIT.get(page.resolutionunit, 0) * length / pixels)


def stated_scale(series: TiffPageSeries) -> tuple[float | None, float | None]:
    """The microns a pixel and the magnification: from OME-XML, else from the scanner's description, else the tags."""

    def described(pattern: str) -> float | None:
        match = re.search(rf"(?:{pattern})([\d.,]+)", series.keyframe.parent.pages.first.description)
        return positive(match and match[1])

    pixels = _ome_pixels(series)
    size = positive(pixels.get("PhysicalSizeX"))
    unit = pixels.get("PhysicalSizeXUnit", "µm")
    in_xml = size * _MICRONS_IN[unit] if size and unit in _MICRONS_IN else None
    mpp = in_xml or described(r"\|MPP = ") or tagged_mpp(series.keyframe)
    return mpp, described(r'\|AppMag = |NominalMagnification="|<Magnification>')


def _ome_pixels(series: TiffPageSeries) -> ElementTree.Element:
    """What OME-XML says of this image. It is empty in other TIFFs."""
    xml = series.keyframe.parent.ome_metadata if series.kind == "ome" else None
    images = ElementTree.fromstring(xml).iterfind(".//{*}Pixels") if xml else ()
    matching = (pixels for pixels in images if pixels.get("SizeX") == str(series.keyframe.imagewidth))
    return next(matching, ElementTree.Element("Pixels"))


def _levels(tiff: TiffFile, main: TiffPageSeries) -> list[TiffPageSeries]:
    """One of each size, from the largest down. tifffile leaves those of an uneven downsample out of the pyramid."""
    strays = [level for other in tiff.series for level in other.levels if _is_level(other, main)]
    usable = [level for level in (*strays, *main.levels) if level.keyframe.is_tiled and len(level) == len(main)]
    by_size = {size_of(level.keyframe): level for level in usable}
    return [by_size[size] for size in sorted(by_size, reverse=True)]


def _is_level(other: TiffPageSeries, main: TiffPageSeries) -> bool:
    """An image with levels of its own below it is another piece of tissue."""
    page = other.keyframe
    full = main.keyframe
    is_smaller_copy = page.imagewidth < full.imagewidth / 1.5 and same_shape(page, full)
    return is_smaller_copy and not page.subifds and not _NO_SPECIMEN.search(other.name)


def _pages_of(series: TiffPageSeries, indices: list[int]) -> list[TiffPage]:
    return [page.aspage() for index in indices if (page := series.pages[index]) is not None]


def _planes(series: TiffPageSeries) -> list[list[int]]:
    """Each focal plane's pages: one of all colours, or red, green and blue."""
    if any(page is None or page.parent is not series.keyframe.parent for page in series.pages):
        raise Refusal("keeps some of its planes in other files", _EXPORT)
    lengths = {axis: length for axis, length in zip(series.axes, series.shape, strict=True) if axis not in "YXS"}
    is_aperio_stack = series.keyframe.is_svs and len(lengths) == 1
    if series.keyframe.imagedepth > 1 or not (is_aperio_stack or lengths.keys() <= {"Z", "C"}):
        raise Refusal("holds several images, and does not say that they are colours or focal planes", _EXPORT)
    channels = lengths.get("C", 1)
    if channels > 1 and (channels, series.keyframe.samplesperpixel) != (3, 1):
        raise Refusal(f"has {channels} channels, as a fluorescence scan has, and raamil reads grey or RGB", _EXPORT)
    indices = np.arange(len(series)).reshape(list(lengths.values()))
    if channels > 1:
        indices = np.moveaxis(indices, list(lengths).index("C"), -1)[..., _colour_order(series)]
    return indices.reshape(-1, channels).tolist()


def _sharpest(series: TiffPageSeries, planes: list[list[int]]) -> list[int]:
    """Judged on the tiles that take most room in the middle plane, since those hold tissue."""
    if len(planes) == 1:
        return planes[0]
    pages = [_pages_of(series, plane)[len(plane) // 2] for plane in planes]
    sizes = np.array(pages[len(pages) // 2].databytecounts)
    evenly = np.linspace(0, len(sizes) - 1, 8 * _TILES_JUDGED).astype(int)
    judged = np.argsort(sizes, kind="stable")[-_TILES_JUDGED:] if np.ptp(sizes) else np.unique(evenly)

    def sharpness(page: TiffPage) -> float:
        tiles = (tile for index in judged.tolist() if (tile := _decoded(page, index)) is not None)
        return sum(float(np.square(np.diff(tile.astype(np.float32), axis=2)).sum()) for tile in tiles)

    return planes[int(np.argmax([sharpness(page) for page in pages]))]


def _colour_order(series: TiffPageSeries) -> list[int]:
    """Which channels are red, green and blue: by their names, else by their colours, else as they come."""
    channels = _ome_pixels(series).findall("{*}Channel")
    names = [channel.get("Name", "").lower() for channel in channels]
    colours = [int(channel.get("Color", 0)) >> 8 & 0xFFFFFF for channel in channels]
    for stated in (names, colours):
        places = [_PRIMARIES.get(value, -1) for value in stated]
        if sorted(places) == [0, 1, 2]:
            return np.argsort(places).tolist()
    return [0, 1, 2]


def _refuse_other_scenes(tiff: TiffFile, main: TiffPageSeries) -> None:
    """A second piece of tissue must not be dropped."""
    for other in tiff.series:
        page = other.keyframe
        is_scene = page.is_tiled and not page.is_reduced and not _NO_SPECIMEN.search(other.name)
        is_large = other.is_pyramidal or area(page) > area(main.keyframe) / 16
        if other is not main and is_scene and is_large and not _is_level(other, main):
            raise Refusal("holds several scanned regions", "Export each as a file of its own, as QuPath can.")


def _refuse_other_colours(page: TiffPage) -> None:
    from_jpeg = page.photometric == PHOTOMETRIC.YCBCR and page.compression in (COMPRESSION.JPEG, *JPEG_2000)
    is_plain = page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.MINISBLACK)
    if not (from_jpeg or is_plain) or page.bitspersample < 8:
        raise Refusal("is in a colour space that raamil does not read in this form of TIFF", _EXPORT)
    if page.tilewidth * page.tilelength > _MOST_TILE_PIXELS:
        raise Refusal(f"has tiles of over {_MOST_TILE_PIXELS:,} pixels", _EXPORT)


def _states_ycbcr(page: TiffPage) -> bool:
    """Compression 33003 means YCbCr in Aperio's files, and only lossless JPEG 2000 in those of Bio-Formats."""
    by_aperio = page.compression == COMPRESSION.APERIO_JP2000_YCBC and page.parent.pages.first.is_svs
    return by_aperio or page.photometric == PHOTOMETRIC.YCBCR


def _decoded(page: TiffPage, index: int) -> Any:
    """One stored tile as (1, rows, columns, samples), or None."""
    file = page.parent.filehandle
    with file.lock:
        file.seek(page.dataoffsets[index])
        content = file.read(page.databytecounts[index])
    return page.decode(content or None, index, jpegtables=page.jpegtables)[0]

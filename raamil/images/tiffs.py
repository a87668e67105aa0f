"""Finding the one image in a TIFF file, and decoding with tifffile the forms that Pillow garbles or refuses."""

import math
import re
from dataclasses import dataclass
from itertools import islice
from typing import BinaryIO

import numpy as np
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, SAMPLEFORMAT, TiffFile, TiffPage, TiffPages

from raamil.errors import Refusal
from raamil.images.pixels import as_rgb, eight_bit, several_planes, upright
from raamil.images.positions import Box, Size

MAX_BYTES = 500_000_000
"""The most that tifffile decodes. 80 megapixels of 48-bit RGB fit."""

_MAX_CHUNK_BYTES = 700_000_000
_PAGES_SEARCHED = 16
_THUMBNAIL_SIDE = 256
_GREY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_MODES: dict[int, str] = {
    PHOTOMETRIC.MINISBLACK: "L",
    PHOTOMETRIC.MINISWHITE: "L",
    PHOTOMETRIC.PALETTE: "P",
    PHOTOMETRIC.RGB: "RGB",
    PHOTOMETRIC.SEPARATED: "CMYK",
}
_PILLOW_COMPRESSIONS = {*range(1, 9), COMPRESSION.PACKBITS, COMPRESSION.DEFLATE}
_BITS_BY_MAXIMUM = {2**bits - less: bits for bits in range(8, 16) for less in (0, 1)}
_MAXIMUM_TAGS = ("MaxSampleValue", "SMaxSampleValue", "WhiteLevel")


@dataclass(frozen=True)
class TiffImage:
    page: TiffPage
    in_planes: bool
    """Whether red, green and blue are three grey images, as ImageJ and Bio-Formats write them."""

    @property
    def is_aperio_slide(self) -> bool:
        pages = self.page.parent.pages
        return pages.first.description.startswith("Aperio Image Library") and pages.is_multipage

    @property
    def suits_pillow(self) -> bool:
        page = self.page
        tiff = self.page.parent
        if self.in_planes or page.offset != tiff.pages.first.offset or (tiff.is_bigtiff and tiff.byteorder == ">"):
            return False
        is_turned = page.tags.valueof("Orientation", 1) != 1
        if is_turned and page.compression != COMPRESSION.NONE and _chunk_bytes(page) > _MAX_CHUNK_BYTES / 2:
            return False  # Pillow would hold the strip, the image and its upright form all at once.
        if page.photometric not in _MODES:
            return page.compression in _PILLOW_COMPRESSIONS
        several = page.samplesperpixel > 1
        return (
            page.compression in _PILLOW_COMPRESSIONS
            and page.sampleformat == SAMPLEFORMAT.UINT
            and page.bitspersample in (1, 2, 4, 8, 16)
            and stated_bits(page) == page.bitspersample
            and not (several and page.planarconfig == PLANARCONFIG.SEPARATE)
            and not (several and page.photometric in _GREY)
        )

    def read_pixels(self) -> Image.Image:
        """Decode with tifffile, as upright RGB."""
        tags = self.page.tags if "Orientation" in self.page.tags else self.page.parent.pages.first.tags
        return upright(self._as_stored(), tags.valueof("Orientation"))

    def _as_stored(self) -> Image.Image:
        page = self.page
        mode = "RGB" if self.in_planes else _mode(page)
        channels = self._channels()[: len(mode)]
        bits = stated_bits(page)
        if bits < page.bitspersample and max(channel.max() for channel in channels) >= 2**bits:
            bits = page.bitspersample  # The statement is left over from before the values were scaled.

        def strip_at(box: Box) -> Image.Image:
            values = np.dstack([channel[box[1] : box[3]] for channel in channels])
            if mode == "P":
                palette = (np.asarray(page.colormap).T >> 8).astype(np.uint8)
                return Image.fromarray(palette[values[..., 0].astype(int)])
            levels = eight_bit(values, bits)
            if page.photometric == PHOTOMETRIC.MINISWHITE:
                levels[..., :1] = 255 - levels[..., :1]
            size = (box[2], box[3] - box[1])
            if mode == "La":
                return Image.frombytes(mode, size, levels.tobytes()).convert("LA")
            return Image.frombytes(mode.upper(), size, levels.tobytes(), "raw", mode)

        return as_rgb(size_of(page), strip_at)

    def _channels(self) -> list[np.ndarray]:
        page = self.page
        tiff = self.page.parent
        nbytes = page.nbytes * (3 if self.in_planes else 1)
        if nbytes > MAX_BYTES:
            raise Refusal(f"holds {nbytes:,} bytes of values, over the limit of {MAX_BYTES:,}", "Save it as 8-bit RGB.")
        if not self.in_planes:
            return _samples(page)
        if tiff.pages.is_multipage:
            return [_samples(plane)[0] for plane in _first_pages(tiff.pages)[:3]]
        tiff.filehandle.seek(page.dataoffsets[0])
        dtype = np.dtype(page.dtype).newbyteorder(tiff.byteorder)
        return list(tiff.filehandle.read_array(dtype, 3 * page.size).reshape(3, *page.shape))


def find_image(file: BinaryIO) -> TiffImage | None:
    """A TIFF's image, passing over previews, logos and masks. None if tifffile cannot make the file out."""
    try:
        file.seek(0)
        # With these on, tifffile would read every page of a scanner's file before the first is asked for.
        tiff = TiffFile(file, is_lsm=False, is_ndpi=False, is_scanimage=False)
        pages = _first_pages(tiff.pages)
        page = _main_page(pages)
        planes = _plane_count(page, pages)
        in_planes = planes == 3 and _has_colour_planes(page, pages)
        chunk_bytes = _chunk_bytes(page)
    except Exception:  # tifffile raises many kinds of error on odd tags, most of which Pillow passes over.
        return None
    if planes > 1 and not in_planes:
        raise several_planes(max(planes, len(tiff.pages)) if len(pages) == _PAGES_SEARCHED else planes)
    if page.is_tiled and chunk_bytes > _MAX_CHUNK_BYTES:
        raise Refusal(f"has tiles of {chunk_bytes:,} bytes, over the limit of {_MAX_CHUNK_BYTES:,}", "Save it again.")
    return TiffImage(page, in_planes)


def _first_pages(pages: TiffPages) -> list[TiffPage]:
    return [page.aspage() for page in islice(pages, _PAGES_SEARCHED)]


def _chunk_bytes(page: TiffPage) -> int:
    """The size of one decoded strip or tile."""
    return math.prod(page.chunks) * np.dtype(page.dtype).itemsize


def size_of(page: TiffPage) -> Size:
    return page.imagewidth, page.imagelength


def area(page: TiffPage) -> int:
    return page.imagewidth * page.imagelength


def same_shape(page: TiffPage, other: TiffPage, tolerance: float = 0.05) -> bool:
    return math.isclose(page.imagewidth * other.imagelength, page.imagelength * other.imagewidth, rel_tol=tolerance)


def _main_page(pages: list[TiffPage]) -> TiffPage:
    first = pages[0]
    children = _first_pages(first.pages) if first.pages else []
    largest = max((page for page in pages + children if not page.is_mask), key=area)
    is_tiny = max(size_of(first)) <= _THUMBNAIL_SIDE
    is_small = 4 * area(first) <= area(largest)
    is_preview = first.is_reduced or (is_small and (is_tiny or same_shape(first, largest, 0.02)))
    return largest if is_preview else first


def _plane_count(main: TiffPage, pages: list[TiffPage]) -> int:
    """How many images are at least as wide and as high as the main one, itself included."""
    tiff = main.parent
    if len(pages) == 1 and tiff.is_imagej and main.is_contiguous:
        # ImageJ may put a whole stack after one directory. Editors keep its description when they save one plane.
        stated = int((tiff.imagej_metadata or {}).get("images", 1))
        if main.dataoffsets[0] + stated * main.nbytes <= tiff.filehandle.size:
            return stated
    others = [page for page in pages if page.offset != main.offset and not (page.is_reduced or page.is_mask)]
    as_large = [page.imagewidth >= main.imagewidth and page.imagelength >= main.imagelength for page in others]
    return main.imagedepth + sum(as_large)


def _has_colour_planes(main: TiffPage, pages: list[TiffPage]) -> bool:
    if main is not pages[0] or main.samplesperpixel > 1 or main.photometric != PHOTOMETRIC.MINISBLACK:
        return False
    if len(pages) == 2 or any(page.hash != main.hash for page in pages[:3]):
        return False
    if imagej := main.parent.imagej_metadata:
        brightest = [(table[:, -1] > 0).tolist() for table in imagej.get("LUTs", [])]
        return imagej.get("channels") == 3 and brightest in ([], np.eye(3, dtype=bool).tolist())
    return main.is_ome and 'SizeC="3"' in main.description


def stated_bits(page: TiffPage) -> int:
    """How many of each value's bits the camera filled. A maximum counts only if it is a whole number of bits."""
    if page.bitspersample not in (16, 32) or page.sampleformat == SAMPLEFORMAT.IEEEFP:
        return page.bitspersample
    description = page.parent.pages.first.description
    maxima = [np.max(page.tags.valueof(name, 0)) for name in _MAXIMUM_TAGS]
    maxima += [2 ** int(bits) for bits in re.findall(r'(?:SignificantBits=|"BitDepth": ?)"?(\d\d?)\b', description)]
    maxima += [int(top) for top in re.findall(r"(?m)^max=(\d{1,5})(?:\.0)?$", description)]  # ImageJ's.
    return next((_BITS_BY_MAXIMUM[top] for top in maxima if top in _BITS_BY_MAXIMUM), page.bitspersample)


def _mode(page: TiffPage) -> str:
    """Pillow's name for the channels that are used, with a small ``a`` for premultiplied alpha."""
    from_jpeg = page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
    mode = "RGB" if from_jpeg and page.planarconfig == PLANARCONFIG.CONTIG else _MODES.get(page.photometric)
    if mode is None:
        raise Refusal("is in a colour space that raamil does not read in this form of TIFF", "Save it as RGB.")
    extra = page.samplesperpixel - len(mode)
    if mode in ("P", "CMYK") or extra == 0:
        return mode
    if page.photometric == PHOTOMETRIC.MINISBLACK and extra == 2:
        return "RGB"
    kind = page.extrasamples[0] if page.extrasamples else EXTRASAMPLE.UNASSALPHA
    if mode == "L" and (extra > 1 or kind == EXTRASAMPLE.UNSPECIFIED):
        raise Refusal(f"has {page.samplesperpixel} channels, and raamil reads grey or RGB", "Save it as an RGB image.")
    alphas: dict[int, str] = {EXTRASAMPLE.ASSOCALPHA: "a", EXTRASAMPLE.UNASSALPHA: "A"}
    return mode + alphas.get(kind, "")


def _samples(page: TiffPage) -> list[np.ndarray]:
    """Each channel as rows and columns."""
    if np.add(page.dataoffsets, page.databytecounts).max() > page.parent.filehandle.size:
        raise OSError("it was only partly copied")
    # separate samples, depth, rows, columns, contiguous samples
    values = page.asarray(squeeze=False, maxworkers=1, buffersize=2**24)
    return [plane[0, :, :, index] for plane in values for index in range(values.shape[-1])]

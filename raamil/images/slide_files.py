"""Whether a file is a slide, which reader is right for it, and whether it was only partly copied."""

import os
from contextlib import ExitStack, closing, suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from raamil.errors import COPY_AGAIN, FileError
from raamil.images import decoding
from raamil.images.dicom import is_dicom, open_dicom
from raamil.images.openslide_scans import CorrectedScan, OpenSlideScan
from raamil.images.scans import Scan
from raamil.images.ycbcr import RecolouredScan, looks_ycbcr

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage

TIFF_SUFFIXES = {".tif", ".tiff", ".btf", ".tf8"}
PLAUSIBLE_MPP = (0.05, 10)
"""Microns a pixel, from beyond a 100x objective to beyond a 1x. A TIFF saved at 72 dpi states 352.8."""
_UNCOMPRESSED = 1
_PLAIN_TIFF = (None, "generic-tiff")
"""What OpenSlide detects in a TIFF of no scanner that it knows."""


def is_slide(path: Path) -> bool:
    """A TIFF is a slide if a scanner wrote it. So is a tiled one that is huge, truncated, or a pyramid with a scale."""
    suffix = path.suffix.lower()
    if suffix in decoding.SLIDE_SUFFIXES or suffix in decoding.SUFFIXES - TIFF_SUFFIXES:
        return suffix in decoding.SLIDE_SUFFIXES
    if suffix not in TIFF_SUFFIXES and is_dicom(path):
        return True
    from raamil.images.tiff_scans import main_series, open_tiff, stated_scale

    with suppress(Exception), open_tiff(path) as tiff:  # Reading it as an image will say what is wrong with it.
        page = tiff.pages.first
        if tiff.pages.is_multipage and _vendor(path) not in _PLAIN_TIFF:
            return True
        if not page.is_tiled:
            return False
        if page.imagewidth * page.imagelength > decoding.MAX_PIXELS or _lacks_pixels(tiff):
            return True
        series = main_series(tiff)
        mpp, power = stated_scale(series)
        has_levels = series.is_pyramidal or any(other.keyframe.is_reduced for other in tiff.series)
        return has_levels and (is_plausible(mpp) or power is not None)
    return False


def is_plausible(mpp: float | None) -> bool:
    return mpp is not None and PLAUSIBLE_MPP[0] <= mpp <= PLAUSIBLE_MPP[1]


def open_scan(path: Path) -> Scan:
    """The slide in its true colours."""
    scan = open_as_decoded(path)
    if not scan.in_doubt:
        return scan
    with ExitStack() as on_error:
        on_error.callback(scan.close)
        in_ycbcr = _levels_in_ycbcr(path, path.stat().st_ctime_ns, *scan.levels)
        on_error.pop_all()
    return RecolouredScan(scan, in_ycbcr) if in_ycbcr else scan


def open_as_decoded(path: Path) -> Scan:
    """OpenSlide reads the scanners' own formats. Of any other TIFF it sees only the first page and marked levels."""
    from raamil.images.tiff_scans import JPEG_2000, TiffScan, main_series, open_tiff, size_of, tagged_mpp

    vendor = _vendor(path)
    if vendor == "dicom":
        return open_dicom(path)
    if vendor not in (*_PLAIN_TIFF, "aperio"):
        return OpenSlideScan(path)
    try:
        with open_tiff(path) as tiff:
            series = main_series(tiff)
            pages = [level.keyframe for each in tiff.series for level in each.levels]
            spacings = {size_of(page): mpp for page in pages if (mpp := tagged_mpp(page))}
            is_tiled = series.keyframe.is_tiled
            several_planes = len(series) > 1 or series.keyframe.imagedepth > 1
            levels_unseen = any(
                level.keyframe.is_subifd or not level.keyframe.is_reduced for level in series.levels[1:]
            )
            is_unusual = tiff.is_ome or tiff.is_qpi or levels_unseen or series.keyframe.bitspersample != 8
            is_unusual |= series.keyframe.compression in JPEG_2000
    except Exception:  # No TIFF, or so damaged that OpenSlide will say so.
        return OpenSlideScan(path)
    if is_tiled and (several_planes or (is_unusual and vendor != "aperio")):
        return TiffScan(path)
    return OpenSlideScan(path) if vendor == "aperio" else CorrectedScan(path, spacings)


def check_complete(path: Path) -> None:
    from raamil.images.tiff_scans import open_tiff

    truncated = False
    with suppress(Exception), open_tiff(path) as tiff:  # Another format, or so damaged that its reader says so.
        truncated = _lacks_pixels(tiff)
    if truncated:
        raise FileError(path, "is truncated: a part of its pixels is missing", COPY_AGAIN)


def lacks_directory(path: Path) -> bool:
    """Whether a TIFF ends before its first directory, which libtiff writes after the pixels."""
    try:
        with path.open("rb") as file:
            header = file.read(16)
            size = file.seek(0, os.SEEK_END)
    except OSError:
        return False
    offset = header[8:16] if b"+" in header[2:4] else header[4:8]  # A plus marks a BigTIFF.
    start = int.from_bytes(offset, "little" if header.startswith(b"II") else "big")
    return header.startswith(decoding.TIFF_SIGNATURES) and start >= size


@lru_cache(maxsize=4096)
def _levels_in_ycbcr(path: Path, *_state: object) -> list[int]:
    """Where the colours do not tell, a header is believed if it says RGB. Those that say YCbCr are too often wrong."""
    with closing(open_as_decoded(path)) as scan:
        looks = {level: looks_ycbcr(scan, level) for level in scan.in_doubt}
    if any(looks[level] is None and states_ycbcr for level, states_ycbcr in scan.in_doubt.items()):
        cause = "says that its JPEG 2000 colours are YCbCr, and shows too little glass to tell whether they are"
        raise FileError(path, cause, "Use the scanner's own file, or convert that again with its colours as RGB.")
    return [level for level, is_ycbcr in looks.items() if is_ycbcr]


def _vendor(path: Path) -> str | None:
    from openslide import OpenSlide

    return OpenSlide.detect_format(path)


def _lacks_pixels(tiff: "TiffFile") -> bool:
    """Whether a level runs past the file's end, or ends in a copy's unwritten zeros.

    Only the levels count: anonymising a slide wipes the photographs of its label.
    """
    from raamil.images.tiff_scans import same_shape

    pages = [page.aspage() for page in tiff.pages]
    if any(not 0 < offset < tiff.filehandle.size for page in pages for offset in page.subifds or ()):
        return True
    pages += [child.aspage() for page in pages for child in page.pages or ()]
    main = max(pages, key=lambda page: page.imagewidth * page.imagelength)
    return not all(_is_complete(page) for page in pages if page.is_tiled == main.is_tiled and same_shape(page, main))


def _is_complete(page: "TiffPage") -> bool:
    file = page.parent.filehandle
    end = int(np.add(page.dataoffsets, page.databytecounts).max())
    if end > file.size:
        return False
    file.seek(max(end - 64, 0))
    return page.compression == _UNCOMPRESSED or any(file.read(64))

"""Whether a file is a slide, which reader is right for it, and whether it was only partly copied."""

import os
from contextlib import ExitStack, suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
from tifffile import COMPRESSION, TiffFile, TiffPage

from raamil.errors import COPY_AGAIN, FileError
from raamil.images import decoding
from raamil.images.dicom import is_dicom, open_dicom
from raamil.images.openslide_scans import OpenSlideScan
from raamil.images.scans import Scan, is_plausible
from raamil.images.tiff_scans import JPEG_2000, TiffScan, main_series, open_tiff, stated_scale, tagged_mpp
from raamil.images.tiffs import area, same_shape, size_of
from raamil.images.ycbcr import looks_ycbcr

TIFF_SUFFIXES = {".tif", ".tiff", ".btf", ".tf8"}
_PLAIN_TIFF = (None, "generic-tiff")
"""What OpenSlide detects in a TIFF of no scanner that it knows."""


def is_slide(path: Path) -> bool:
    """A TIFF is a slide if a scanner wrote it. So is a tiled one that is huge, truncated, or a pyramid with a scale."""
    suffix = path.suffix.lower()
    if suffix in decoding.SLIDE_SUFFIXES or suffix in decoding.SUFFIXES - TIFF_SUFFIXES:
        return suffix in decoding.SLIDE_SUFFIXES
    if suffix not in TIFF_SUFFIXES and is_dicom(path):
        return True
    with suppress(Exception), open_tiff(path) as tiff:  # Reading it as an image will say what is wrong with it.
        page = tiff.pages.first
        if tiff.pages.is_multipage and _vendor(path) not in _PLAIN_TIFF:
            return True
        if not page.is_tiled:
            return False
        if area(page) > decoding.MAX_PIXELS or _lacks_pixels(tiff):
            return True
        series = main_series(tiff)
        mpp, power = stated_scale(series)
        has_levels = series.is_pyramidal or any(other.keyframe.is_reduced for other in tiff.series)
        return has_levels and (is_plausible(mpp) or power is not None)
    return False


def open_scan(path: Path) -> Scan:
    """The slide in its true colours."""
    scan = open_as_decoded(path)
    if scan.in_doubt:
        with ExitStack() as on_error:
            on_error.enter_context(scan)
            scan.in_ycbcr |= _levels_in_ycbcr(path, path.stat().st_ctime_ns, *scan.levels)
            on_error.pop_all()
    return scan


def open_as_decoded(path: Path) -> Scan:
    """OpenSlide reads the scanners' own formats. Of any other TIFF it sees only the first page and marked levels."""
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
            smaller = [level.keyframe for level in series.levels[1:]]
            levels_unseen = any(page.is_subifd or not page.is_reduced for page in smaller)
            is_unusual = tiff.is_ome or tiff.is_qpi or levels_unseen or series.keyframe.bitspersample != 8
            is_unusual |= series.keyframe.compression in JPEG_2000
    except Exception:  # No TIFF, or so damaged that OpenSlide will say so.
        return OpenSlideScan(path)
    if is_tiled and (several_planes or (is_unusual and vendor != "aperio")):
        return TiffScan(path)
    return OpenSlideScan(path) if vendor == "aperio" else OpenSlideScan(path).unpadded(spacings)


def check_complete(path: Path) -> None:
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
def _levels_in_ycbcr(path: Path, *_state: object) -> set[int]:
    """Where the colours do not tell, a header is believed if it says RGB. Those that say YCbCr are too often wrong."""
    with open_as_decoded(path) as scan:
        looks = {level: looks_ycbcr(scan, level) for level in scan.in_doubt}
    if any(looks[level] is None and states_ycbcr for level, states_ycbcr in scan.in_doubt.items()):
        cause = "says that its JPEG 2000 colours are YCbCr, and shows too little glass to tell whether they are"
        raise FileError(path, cause, "Use the scanner's own file, or convert that again with its colours as RGB.")
    return {level for level, is_ycbcr in looks.items() if is_ycbcr}


def _vendor(path: Path) -> str | None:
    from openslide import OpenSlide

    return OpenSlide.detect_format(path)


def _lacks_pixels(tiff: TiffFile) -> bool:
    """Whether a level runs past the file's end, or ends in a copy's unwritten zeros.

    Only the levels count: anonymising a slide wipes the photographs of its label.
    """
    pages = [page.aspage() for page in tiff.pages]
    if any(not 0 < offset < tiff.filehandle.size for page in pages for offset in page.subifds or ()):
        return True
    pages += [child.aspage() for page in pages for child in page.pages or ()]
    main = max(pages, key=area)
    return not all(_is_complete(page) for page in pages if page.is_tiled == main.is_tiled and same_shape(page, main))


def _is_complete(page: TiffPage) -> bool:
    file = page.parent.filehandle
    end = int(np.add(page.dataoffsets, page.databytecounts).max())
    if end > file.size:
        return False
    file.seek(max(end - 64, 0))
    return page.compression == COMPRESSION.NONE or any(file.read(64))

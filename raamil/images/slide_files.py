"""Opening a slide's file, and finding out early that it was only partly copied."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from raamil.errors import COPY_AGAIN, FileError

if TYPE_CHECKING:
    from openslide import OpenSlide
    from tifffile import TiffFrame, TiffPage

TIFF_SUFFIXES = {".tif", ".tiff"}
PLAUSIBLE_MPP = (0.05, 10)
"""Microns a pixel, from beyond a 100x objective to beyond a 1x. A TIFF saved at 72 dpi states 352.8."""
_UNCOMPRESSED = 1
_CONVERT = "Copy it again, or convert it to a tiled pyramidal TIFF."


def open_slide(path: Path) -> "OpenSlide":
    import openslide

    try:
        path.open("rb").close()  # OpenSlide calls a file that is missing or locked unsupported.
        return openslide.OpenSlide(path)
    except OSError as error:
        raise FileError(path, f"cannot be read ({error.strerror})", COPY_AGAIN) from None
    except openslide.OpenSlideUnsupportedFormatError:
        folder = f'. It needs its folder "{path.stem}" beside it' if path.suffix.lower() == ".mrxs" else ""
        raise FileError(path, f"is truncated, or is not in a format that OpenSlide reads{folder}", _CONVERT) from None
    except openslide.OpenSlideError as error:
        raise FileError(path, f"cannot be opened as a slide ({error})", _CONVERT) from None


def stated_mpp(handle: "OpenSlide") -> float | None:
    """The file's own microns a pixel at level 0, however absurd."""
    stated = handle.properties.get("openslide.mpp-x")
    return float(stated) if stated else None


def check_complete(path: Path) -> None:
    if lacks_pixels(path):
        raise FileError(path, "is truncated: a part of its pixels is missing", COPY_AGAIN)


def lacks_pixels(path: Path) -> bool:
    """Whether a file of the TIFF family has pixels that run past its end, or that end in a copy's unwritten zeros."""
    import tifffile

    try:
        with tifffile.TiffFile(path) as tiff:
            return not all(_is_complete(tiff.pages.get(index)) for index in range(len(tiff.pages)))
    except Exception:  # Another format, or so damaged that OpenSlide will say so.
        return False


def lacks_directory(path: Path) -> bool:
    """Whether a TIFF ends before its first directory, which libtiff writes after the pixels."""
    try:
        with path.open("rb") as file:
            header, size = file.read(16), file.seek(0, os.SEEK_END)
    except OSError:
        return False
    offset = header[8:16] if b"+" in header[2:4] else header[4:8]  # A plus marks a BigTIFF.
    return header[:2] in (b"II", b"MM") and int.from_bytes(offset, "little" if header[:2] == b"II" else "big") >= size


def _is_complete(page: "TiffPage | TiffFrame") -> bool:
    file = page.parent.filehandle
    end = int(np.add(page.dataoffsets, page.databytecounts).max())
    if end > file.size:
        return False
    file.seek(max(end - 64, 0))
    return page.compression == _UNCOMPRESSED or any(file.read(64))

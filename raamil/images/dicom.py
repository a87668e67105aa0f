"""A DICOM slide is the files of one series in a folder, a level each. This reads what OpenSlide passes over in them."""

import io
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image

from raamil.errors import FileError
from raamil.images.openslide_scans import OpenSlideScan
from raamil.images.positions import Size
from raamil.images.scans import positive

_JPEG = "1.2.840.10008.1.2.4.50"
_JPEG_2000 = ("1.2.840.10008.1.2.4.90", "1.2.840.10008.1.2.4.91")
_CODING_STYLE = b"\xff\x52\x00"  # The start of JPEG 2000's COD segment.
_TRANSFORM_FLAG = 8  # Bytes from there to the one that says whether the colours were transformed.
_PIXELS_HEADER = 12  # Bytes from the tag of the pixel data to its first item.
_FRAMES_TRIED = 8


@dataclass(frozen=True)
class _Instance:
    series: str
    size: Size | None = None
    """None where it is no level, as a label's photograph is not."""
    spacing: float | None = None
    states_ycbcr: bool = False
    holds_ycbcr: bool = False
    in_doubt: bool = False
    """Whether its frames are JPEG 2000 with no colour transform, which OpenSlide gives as they were stored."""


def is_dicom(path: Path) -> bool:
    """Scanners and archives often give these files no suffix."""
    if path.suffix.lower() == ".dcm":
        return True
    try:
        with path.open("rb") as file:
            return file.read(132)[128:] == b"DICM" and path.name.upper() != "DICOMDIR"
    except OSError:
        return False


def series_of(path: Path) -> str:
    """What the files of one slide share. A file that cannot be made out is a series of its own."""
    return _instance(path).series


def open_dicom(path: Path) -> OpenSlideScan:
    series = series_of(path)
    siblings = [_instance(file) for file in path.parent.iterdir() if file.is_file() and is_dicom(file)]
    levels = {one.size: one for one in siblings if one.series == series and one.size}
    if any(level.states_ycbcr and not level.holds_ycbcr for level in levels.values()):
        cause = "says that its colours are YCbCr and holds them as RGB, so they would be read falsely"
        raise FileError(path, cause, "Use the scanner's own file, or convert that to DICOM again.")
    scan = OpenSlideScan(path)
    for number, each in enumerate(scan.levels):
        level = levels.get(each.size, _Instance(series))
        if level.holds_ycbcr and not level.states_ycbcr:
            scan.in_ycbcr |= {number}
        if level.in_doubt:
            scan.in_doubt[number] = level.states_ycbcr
    return scan.unpadded({size: level.spacing for size, level in levels.items() if level.spacing})


def _instance(path: Path) -> _Instance:
    try:
        stat = path.stat()
        return _read_instance(path, stat.st_size, stat.st_ctime_ns)
    except Exception:  # pydicom raises many kinds of error on damaged data, which OpenSlide will name.
        return _Instance(str(path))


@lru_cache(maxsize=16384)
def _read_instance(path: Path, *_state: int) -> _Instance:
    from pydicom import dcmread

    with path.open("rb") as file:
        header = dcmread(file, stop_before_pixels=True)
        series = str(header.SeriesInstanceUID)
        if "VOLUME" not in header.ImageType:
            return _Instance(series)
        shared = header.get("SharedFunctionalGroupsSequence") or [{}]
        measures = shared[0].get("PixelMeasuresSequence") or [{}]
        spacing = positive((measures[0].get("PixelSpacing") or [None])[-1])
        states_ycbcr = header.PhotometricInterpretation.startswith("YBR")
        syntax = header.file_meta.TransferSyntaxUID if header.SamplesPerPixel == 3 else None
        holds_ycbcr = _holds_ycbcr(_first_fragments(file), states_ycbcr) if syntax == _JPEG else states_ycbcr
        in_doubt = syntax in _JPEG_2000 and not _has_colour_transform(_first_fragments(file)[0])
    size = (header.TotalPixelMatrixColumns, header.TotalPixelMatrixRows)
    return _Instance(series, size, spacing, states_ycbcr, holds_ycbcr, in_doubt)


def _first_fragments(file: BinaryIO) -> list[bytes]:
    from pydicom.encaps import generate_fragments, parse_basic_offsets

    file.seek(_PIXELS_HEADER, io.SEEK_CUR)
    parse_basic_offsets(file)
    return list(islice(generate_fragments(file), _FRAMES_TRIED))


def _has_colour_transform(frame: bytes) -> bool:
    return _CODING_STYLE in frame and frame[frame.index(_CODING_STYLE) + _TRANSFORM_FLAG] != 0


def _holds_ycbcr(fragments: list[bytes], stated: bool) -> bool:
    """The header is overruled only where the first frames' own markers and their colours both speak against it.

    Glass and tissue are far nearer to grey when read rightly than when read the other way.
    """
    from imagecodecs import jpeg8_decode

    frames = [part for part in fragments if part.startswith(b"\xff\xd8")]
    samples = [jpeg8_decode(frame, colorspace="RGB", outcolorspace="RGB") for frame in frames]
    marked_ycbcr = not np.array_equal(jpeg8_decode(frames[0]), samples[0])
    if marked_ycbcr == stated:
        return stated
    if_ycbcr = np.vstack(samples)
    if_rgb = np.asarray(Image.fromarray(if_ycbcr).convert("YCbCr"))
    tints = [np.abs(values[..., 1:] - 128.0).mean() for values in (if_ycbcr, if_rgb)]
    return bool(tints[0] < tints[1])

"""Decoding with Pillow: PNG, JPEG, BMP, WebP, and the plain forms of TIFF."""

import io
import re
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin

from raamil.images.pixels import as_rgb, eight_bit, upright
from raamil.images.positions import Box

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP")
_PNG_NOTES = {b"iCCP", b"tEXt", b"zTXt", b"iTXt"}
_JPEG_SEGMENT = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
_JPEG_END = b"\xff\xd9"
_ZERO_IS_WHITE = 0


def open_image(file: BinaryIO) -> Image.Image:
    """Read the header alone."""
    return Image.open(file, formats=_FORMATS)


def read_pixels(file: BinaryIO) -> Image.Image:
    """A file's first image, as upright RGB."""
    image = open_image(file)
    tags = dict(image.tag_v2) if isinstance(image, TiffImagePlugin.TiffImageFile) else {}
    if image.format == "WEBP":
        orientation = orientation_of(image)
        image = _webp_pixels(file)
    else:
        image.load()
        orientation = orientation_of(image)
    if image.format == "JPEG" and _ends_in_zeros(file):
        raise OSError("it was only partly copied")
    if image.mode != "RGB" or image.has_transparency_data:
        image = _converted(image, tags)
    return upright(image, orientation)


def without_png_notes(file: BinaryIO) -> BinaryIO:
    """A PNG less its colour profile and text. Pillow refuses large ones, and they change no pixel."""
    file.seek(0)
    kept = io.BytesIO()
    kept.write(file.read(len(PNG_SIGNATURE)))
    while header := file.read(8):
        length = int.from_bytes(header[:4]) + 4  # With its checksum.
        if header[4:] in _PNG_NOTES:
            file.seek(length, io.SEEK_CUR)
        else:
            kept.write(header + file.read(length))
    return kept


def orientation_of(image: Image.Image) -> object:
    try:
        return image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # Viewers show an image with unreadable EXIF as it is stored.
        return None


def _webp_pixels(file: BinaryIO) -> Image.Image:
    """Pillow's own decoder is made for animations, and holds the image four times."""
    from imagecodecs import webp_decode

    file.seek(0)
    return Image.fromarray(webp_decode(file.read()))


def _ends_in_zeros(file: BinaryIO) -> bool:
    """An interrupted copy can leave a full-size JPEG with no end marker, which decodes without complaint."""
    file.seek(-16, io.SEEK_END)
    if any(file.read()):
        return False
    file.seek(0)
    content = file.read()
    position = 0
    # Segment by segment, because a thumbnail has its own end marker and a trailer may hold any bytes.
    while segment := _JPEG_SEGMENT.search(content, position):
        if segment[0] == _JPEG_END:
            return False
        position = segment.end() + int.from_bytes(content[segment.end() : segment.end() + 2])
    return True


def _converted(image: Image.Image, tags: dict) -> Image.Image:
    if image.mode != "F" and not image.mode.startswith("I"):
        return as_rgb(image.size, image.crop)

    def grey_at(box: Box) -> Image.Image:
        values = np.asarray(image.crop(box))
        grey = eight_bit(values, tags.get(TiffImagePlugin.BITSPERSAMPLE, (16,))[0])
        if tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == _ZERO_IS_WHITE:
            grey = 255 - grey
        if "transparency" in image.info:
            grey[values == image.info["transparency"]] = 255
        return Image.fromarray(grey)

    return as_rgb(image.size, grey_at)

"""The one place where an image file becomes upright 8-bit RGB pixels."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps, TiffImagePlugin, UnidentifiedImageError

from raamil.errors import InputError

MAX_PIXELS = 80_000_000
SUFFIXES = {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".bmp", ".webp"}
WHOLE_SLIDE_SUFFIXES = {
    ".svs", ".ndpi", ".mrxs", ".scn", ".vms", ".vmu", ".bif", ".czi", ".vsi", ".isyntax", ".svslide",
    ".qptiff", ".kfb", ".sdpc",
}  # fmt: skip
UNSUPPORTED_SUFFIXES = {
    ".gif", ".heic", ".heif", ".avif", ".jp2", ".jxl", ".dcm", ".nd2", ".lif", ".dng", ".cr2", ".nef",
    ".ppm", ".pgm", ".psd",
}  # fmt: skip

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP")
_EXPORT_FIELDS = "Export the fields of interest as PNG or TIFF (QuPath can), and use those in its place."
_TOO_LARGE = f"over the limit of {MAX_PIXELS:,} pixels an image. {_EXPORT_FIELDS}"


class _Budget:
    """Lets threads take shares of a total, in the order in which they ask."""

    def __init__(self, total: int) -> None:
        self._free = total
        self._queue = threading.Lock()
        self._returned = threading.Condition()

    @contextmanager
    def share(self, amount: int) -> Iterator[None]:
        with self._queue, self._returned:
            self._returned.wait_for(lambda: self._free >= amount)
            self._free -= amount
        try:
            yield
        finally:
            with self._returned:
                self._free += amount
                self._returned.notify()


_PIXELS = _Budget(MAX_PIXELS)


def read_image(source: Path | BinaryIO, name: str | None = None) -> Image.Image:
    """Decode an image, or raise an ``InputError`` that calls it ``name``."""
    with ExitStack() as held:
        return _read(source, name or str(source), held)


@contextmanager
def decoded(source: Path | BinaryIO, name: str | None = None) -> Iterator[Image.Image]:
    """``read_image``'s result for the length of a block, which waits until the process has room for it.

    All threads together hold at most ``MAX_PIXELS``, so do not decode a second image inside the block.
    The image is closed at the block's end: keep only what was made from it.
    """
    with ExitStack() as held, closing(_read(source, name or str(source), held)) as image:
        yield image


def _read(source: Path | BinaryIO, name: str, held: ExitStack) -> Image.Image:
    if isinstance(source, Path) and source.suffix.lower() in WHOLE_SLIDE_SUFFIXES:
        raise InputError(f"{name} is a whole-slide file, and raamil reads single fields. {_EXPORT_FIELDS}")
    try:
        if not isinstance(source, Path):
            return _decode(source, name, held)
        # From a path Pillow would map an uncompressed TIFF with the sides of its rotated form.
        with source.open("rb") as file:
            return _decode(file, name, held)
    except (InputError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise InputError(f"{name} is {_TOO_LARGE}") from None
    except UnidentifiedImageError:
        raise InputError(
            f"{name} is not a readable PNG, JPEG, TIFF, BMP or WebP image. Convert, replace or remove it."
        ) from None
    except Exception as error:  # Pillow's decoders raise many kinds of error on damaged data.
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{name} cannot be read ({cause}). Copy it again, or remove it.") from None


def _decode(file: BinaryIO, name: str, held: ExitStack) -> Image.Image:
    image: Image.Image = Image.open(file, formats=_FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise InputError(f"{name} is {image.width} x {image.height}, {_TOO_LARGE}")
    tags = dict(image.tag_v2) if isinstance(image, TiffImagePlugin.TiffImageFile) else {}
    if str(tags.get(TiffImagePlugin.IMAGEDESCRIPTION)).startswith("Aperio Image Library") and _pages(image) > 1:
        raise InputError(f"{name} is a whole-slide file, and raamil reads single fields. {_EXPORT_FIELDS}")
    if _is_stack(image):
        raise InputError(f"{name} holds {_pages(image)} planes. Save each plane that you want as its own file.")
    held.enter_context(_PIXELS.share(image.width * image.height))
    image.load()
    if image.format == "JPEG" and _ends_in_zeros(file):
        raise OSError("it was only partly copied")
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode == "F" or image.mode.startswith("I"):
        image = _to_8_bit(image, tags, name)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _ends_in_zeros(file: BinaryIO) -> bool:
    """An interrupted copy can leave a full-size JPEG with no end marker, which decodes without complaint."""
    file.seek(0)
    content = file.read()
    return content.endswith(bytes(16)) and content.rfind(b"\xff\xd9") < content.rfind(b"\xff\xda")


def _pages(image: Image.Image) -> int:
    return getattr(image, "n_frames", 1)


def _is_stack(image: Image.Image) -> bool:
    """Whether a second page is as large as the first. Smaller ones are thumbnails."""
    if image.format == "MPO" or _pages(image) == 1:  # MPO is a camera's JPEG with its preview.
        return False
    first = image.size
    image.seek(1)
    second = image.size
    image.seek(0)
    return second >= first


def _to_8_bit(image: Image.Image, tags: dict, name: str) -> Image.Image:
    """Scale by the format's range. An image's own range would make pale and dark fields look alike."""
    values = np.asarray(image)
    top = 1 if image.mode == "F" else 65535
    if not (values.min() >= 0 and values.max() <= top):
        raise InputError(f"{name} has values outside 0 to {top}. Save it with 8 or 16 bits a channel.")
    if image.mode == "F":
        grey = np.rint(values * 255).astype(np.uint8)
    else:
        bits = min(tags.get(TiffImagePlugin.BITSPERSAMPLE, (16,))[0], 16)
        grey = (values >> (bits - 8)).astype(np.uint8)
    if tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0:  # Zero is white.
        grey = 255 - grey
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)

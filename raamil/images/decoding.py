"""The one place where an image file becomes upright 8-bit RGB pixels."""

import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from PIL import Image, TiffImagePlugin, UnidentifiedImageError

from raamil.errors import COPY_AGAIN, FileError, Refusal
from raamil.images import pillow_images
from raamil.images.pixels import several_planes
from raamil.images.tiffs import find_image, size_of

MAX_PIXELS = 80_000_000
MAX_SIDE = 100_000
SUFFIXES = {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".btf", ".tf8", ".bmp", ".webp"}
SLIDE_SUFFIXES = {".svs", ".ndpi", ".mrxs", ".scn", ".vms", ".vmu", ".bif", ".czi", ".svslide", ".qptiff", ".dcm"}

TIFF_SIGNATURES = (b"II", b"MM")
SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+", b"\xff\xd8\xff", pillow_images.PNG_SIGNATURE)
"""The first bytes by which a picture is known, whatever its name."""
_EXPORT_FIELDS = "Export the fields of interest as PNG or TIFF (QuPath can), and use those in its place."
_TOO_LARGE = f"over the limit of {MAX_PIXELS:,} pixels an image"
_WHOLE_SLIDE = "is a whole-slide file, and a single field is needed here"

_Decoder = Callable[[BinaryIO, ExitStack], Image.Image]
"""Takes its share of the pixel budget on the stack before it decodes."""


class _Budget:
    """Lets threads take shares of a total of pixels, in the order in which they ask.

    While any share is out, Pillow allocates in larger blocks. glibc keeps freed blocks of up to 32 MiB for the thread
    that had them, so with Pillow's 16 MiB each thread could hold on to a whole image's memory after its turn.
    """

    def __init__(self, total: int) -> None:
        self._total = self._free = total
        self._usual_block = 0
        self._queue = threading.Lock()
        self._returned = threading.Condition()

    @contextmanager
    def share(self, amount: int) -> Iterator[None]:
        with self._queue, self._returned:
            self._returned.wait_for(lambda: self._free >= amount)
            if self._free == self._total:
                self._usual_block = Image.core.get_block_size()
                Image.core.set_block_size(64 * 2**20)
            self._free -= amount
        try:
            yield
        finally:
            with self._returned:
                self._free += amount
                if self._free == self._total:
                    Image.core.set_block_size(self._usual_block)
                self._returned.notify()


_PIXELS = _Budget(MAX_PIXELS)


def read_image(source: Path | BinaryIO, name: str | None = None) -> Image.Image:
    """Decode an image, or raise an ``InputError`` that calls it ``name``."""
    with ExitStack() as held:
        return _read(source, name or str(source), held, _decode)


@contextmanager
def decoded(source: Path | BinaryIO, name: str | None = None, decode: _Decoder | None = None) -> Iterator[Image.Image]:
    """``read_image``'s result for the length of a block, which waits until the process has room for it.

    All threads together hold at most ``MAX_PIXELS``, so do not decode a second image inside the block.
    The image is closed at the block's end: keep only what was made from it.
    """
    with ExitStack() as held, closing(_read(source, name or str(source), held, decode or _decode)) as image:
        yield image


def _read(source: Path | BinaryIO, name: str, held: ExitStack, decode: _Decoder) -> Image.Image:
    if isinstance(source, Path) and source.suffix.lower() in SLIDE_SUFFIXES:
        raise FileError(name, _WHOLE_SLIDE, _EXPORT_FIELDS)
    try:
        if not isinstance(source, Path):
            return decode(source, held)
        # From a path Pillow would map an uncompressed TIFF with the sides of its rotated form.
        with source.open("rb") as file:
            return decode(file, held)
    except MemoryError:
        raise
    except Refusal as refusal:
        cause, fix = refusal.args
    except Image.DecompressionBombError:
        cause = f"is {_TOO_LARGE}"
        fix = _EXPORT_FIELDS
    except UnidentifiedImageError:
        cause = "is not a readable PNG, JPEG, TIFF, BMP or WebP image"
        fix = "Convert, replace or remove it."
    except Exception as error:  # The decoders raise many kinds of error on damaged data.
        cause = f"cannot be read ({getattr(error, 'strerror', None) or error})"
        fix = COPY_AGAIN
    # Raised out here, so that no traceback keeps a half-decoded image once its share is returned.
    raise FileError(name, cause, fix)


def _decode(file: BinaryIO, held: ExitStack) -> Image.Image:
    file.seek(0)
    signature = file.read(8)
    if signature.startswith(TIFF_SIGNATURES):
        return _decode_tiff(file, held)
    try:
        return decode_first_page(file, held)
    except (ValueError, SyntaxError, UnidentifiedImageError):
        if signature != pillow_images.PNG_SIGNATURE:
            raise
    held.close()
    return decode_first_page(pillow_images.without_png_notes(file), held)


def _decode_tiff(file: BinaryIO, held: ExitStack) -> Image.Image:
    image = find_image(file)
    if image is None:
        return decode_first_page(file, held)
    if image.is_aperio_slide:
        raise Refusal(_WHOLE_SLIDE, _EXPORT_FIELDS)
    _reserve(size_of(image.page), held)
    if image.suits_pillow:
        # Damaged pixels raise other errors. These come from tags, of which tifffile needs fewer.
        with suppress(UnidentifiedImageError, KeyError, TypeError, ValueError, struct.error):
            if sorted(pillow_images.open_image(file).size) == sorted(size_of(image.page)):
                return pillow_images.read_pixels(file)
    return image.read_pixels()


def decode_first_page(file: BinaryIO, held: ExitStack) -> Image.Image:
    """Any further page must be smaller than the first, as a thumbnail is."""
    image = pillow_images.open_image(file)
    size = image.size
    planes = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)  # MPO: a JPEG with its preview.
    if planes != 1:
        if not isinstance(image, TiffImagePlugin.TiffImageFile):
            raise several_planes(planes)
        if str(image.tag_v2.get(TiffImagePlugin.IMAGEDESCRIPTION)).startswith("Aperio Image Library"):
            raise Refusal(_WHOLE_SLIDE, _EXPORT_FIELDS)
        image.seek(1)
        if image.size >= size:
            raise several_planes(planes)
    _reserve(size, held)
    return pillow_images.read_pixels(file)


def _reserve(size: tuple[int, int], held: ExitStack) -> None:
    width, height = size
    if width * height > MAX_PIXELS:
        raise Refusal(f"is {width} x {height}, {_TOO_LARGE}", _EXPORT_FIELDS)
    if max(size) > MAX_SIDE:
        raise Refusal(f"is {width} x {height}, over the limit of {MAX_SIDE:,} pixels a side", _EXPORT_FIELDS)
    held.enter_context(_PIXELS.share(width * height))

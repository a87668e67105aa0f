"""Turning decoded values into upright 8-bit RGB, a strip at a time so that no image is held more than twice."""

import hashlib
from collections.abc import Callable, Iterator

import numpy as np
from PIL import Image

from raamil.errors import Refusal
from raamil.images.positions import Box

_STRIP_PIXELS = 2**20
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""By EXIF orientation."""


def several_planes(count: int) -> Refusal:
    return Refusal(f"holds {count} planes", "Save each plane that you want as its own file.")


def strips(size: tuple[int, int]) -> Iterator[Box]:
    width, height = size
    rows = max(_STRIP_PIXELS // width, 1)
    for top in range(0, height, rows):
        yield 0, top, width, min(top + rows, height)


def pixel_key(image: Image.Image) -> str:
    """The hash of a decoded image. The hold-out record keeps it: never change it."""
    digest = hashlib.sha256(f"{image.width}x{image.height}:".encode())
    for box in strips(image.size):
        digest.update(image.crop(box).tobytes())
    return digest.hexdigest()[:32]


def as_rgb(size: tuple[int, int], strip_at: Callable[[Box], Image.Image]) -> Image.Image:
    """Join 8-bit strips of any mode, with transparent parts on white."""
    whole = Image.new("RGB", size)
    for box in strips(size):
        strip = strip_at(box)
        if strip.has_transparency_data:
            strip = Image.alpha_composite(Image.new("RGBA", strip.size, "white"), strip.convert("RGBA"))
        whole.paste(strip.convert("RGB"), box)
    return whole


def eight_bit(values: np.ndarray, bits: int) -> np.ndarray:
    """Scale by the format's range. An image's own range would make pale and dark fields look alike."""
    is_float = values.dtype.kind == "f"
    top = 1 if is_float else 65535
    if not (values.min() >= 0 and values.max() <= top):
        raise Refusal(f"has values outside 0 to {top}", "Save it with 8 or 16 bits a channel.")
    if is_float:
        return np.rint(values.astype(np.float32) * 255).astype(np.uint8)
    if bits < 8:
        return values.astype(np.uint8) * np.uint8(255 // (2**bits - 1))
    return (values >> (min(bits, 16) - 8)).astype(np.uint8)


def upright(image: Image.Image, orientation: object) -> Image.Image:
    for stated, method in _TO_UPRIGHT.items():
        if orientation == stated:
            return image.transpose(method)
    return image

"""Telling specimen from empty glass, down to a single cell.

There is no global threshold, which would split a field that is all tissue and lose a few cells on a large slide.
Small full-detail probes find the glass's colour. On a reduced copy, specimen is then whatever is darker than its
close surroundings, or of another hue than the glass. Vignetting and the edge of padding are neither.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from raamil.images.positions import Box

PROBE = 32
"""Side of a probe, in full-detail pixels."""
MIN_SAMPLES = 2
"""A tile holds specimen if this many samples (pixels of the reduced copy) do."""

_PROBES_A_SIDE = 16
_BLACK = 24  # Grey levels below this are padding.
_WINDOW = 15  # A sample's close surroundings, in samples.
_CONTRAST = 0.10  # How much darker than those specimen is, as a share of the glass's brightness.
_HUE = 0.05  # How far its chroma is from the glass's, in the same unit.
_FLAT = 0.5  # The noise of padding.
_SAME_COLOUR = 6
_PALE = 0.78  # The weakest of the colours of glass, as a share of the strongest.
_IMAGE_SAMPLE = 8  # The most pixels of an image that a sample's side spans.


@dataclass(frozen=True)
class Glass:
    colour: tuple[int, ...]
    noise: float
    """Standard deviation of its pixels at full detail."""


def tissue_tiles(image: Image.Image, side: float, grid: tuple[int, int], probes: int = _PROBES_A_SIDE) -> np.ndarray:
    """Which tiles of ``side`` pixels, laid from the top left corner, hold specimen: bool (rows, columns)."""
    glass = find_glass(image.crop(box) for box in probe_boxes((0, 0, *image.size), probes))
    factor = int(np.clip(side // 8, 1, _IMAGE_SAMPLE))
    return samples_a_tile(*specimen(image, glass, factor), side, grid) >= MIN_SAMPLES


def covering(length: int, cell: float, tile: float | None = None) -> int:
    """How many cells cover a length. A last strip under a 32nd of a tile is narrower than a nucleus, and needs none."""
    return max(math.ceil((length - (tile or cell) / 32) / cell), 1)


def is_glass(image: Image.Image) -> bool:
    """Whether a whole field is empty. This is asked of every image, and a few probes find the glass of an empty one."""
    return not tissue_tiles(image, max(image.size), (1, 1), probes=5).any()


def probe_boxes(bounds: Box, count: int = _PROBES_A_SIDE) -> list[Box]:
    """``count`` by ``count`` small squares spread evenly over ``bounds``, from corner to corner."""
    left, top, right, bottom = bounds
    side = min(PROBE, right - left, bottom - top)
    lefts = np.linspace(left, right - side, count).astype(int).tolist()
    tops = np.linspace(top, bottom - side, count).astype(int).tolist()
    return [(x, y, x + side, y + side) for y in tops for x in lefts]


def find_glass(probes: Iterable[Image.Image]) -> Glass | None:
    """The brightest of the featureless probes, or None if the picture shows no glass."""
    opaque = [flattened(probe, "black") for probe in probes]
    pixels = np.array(opaque).reshape(len(opaque), -1, 3).swapaxes(1, 2).astype(np.float32, order="C")
    coarse = np.array([probe.reduce(8).convert("L") for probe in opaque]).reshape(len(opaque), -1)
    colours = pixels.mean(axis=2)
    noise = pixels.std(axis=2).max(axis=1)
    brightness = colours.mean(axis=1)
    lit = colours.max(axis=1) > _BLACK
    if not lit.any():
        return None
    # A strong colour with any grain is stain. A lamp's tint is weak.
    is_stain_coloured = colours.min(axis=1) < 0.65 * colours.max(axis=1)
    featureless = (np.ptp(coarse, axis=1) <= 10) & (noise < np.where(is_stain_coloured, 3, 16))
    candidates = lit & featureless & (brightness >= 0.85 * np.percentile(brightness[lit], 95))
    if not candidates.any():
        return None
    brightest = candidates & (brightness >= 0.96 * brightness[candidates].max())
    colour = np.median(colours[brightest], axis=0).round().astype(int)
    return Glass(tuple(colour.tolist()), float(np.median(noise[brightest])))


def find_slide_glass(probes: Sequence[Image.Image]) -> Glass | None:
    """Scanners fill what they did not scan with one flat white, beside which old glass would pass for a pale stain."""
    brightest = find_glass(probes)
    if brightest is None or brightest.noise > _FLAT or np.ptp(brightest.colour) > _SAME_COLOUR:
        return brightest
    scanned = [probe for probe in probes if not _matches(probe, brightest).any()]
    tinted = find_glass(scanned) if scanned else None
    if tinted is None or min(tinted.colour) < _PALE * max(tinted.colour):
        return brightest
    is_widespread = sum(_matches(probe, tinted).all() for probe in scanned) >= max(len(scanned) / 12, 3)
    return tinted if is_widespread else brightest


def _matches(probe: Image.Image, glass: Glass) -> np.ndarray:
    """Which parts of a probe have the colour of this glass."""
    coarse = np.asarray(flattened(probe, "black").reduce(8), int)
    return np.abs(coarse - glass.colour).max(axis=2) <= _SAME_COLOUR


def specimen(
    image: Image.Image, glass: Glass | None, factor: int, downsample: float = 1
) -> tuple[np.ndarray, np.ndarray]:
    """The y and x of the middles of the samples, of ``factor`` pixels a side, that show specimen."""
    reduced = flattened(image, glass.colour if glass else "black").reduce(factor)
    rows, columns = np.nonzero(_is_specimen(reduced, glass, factor * downsample))
    return (rows + 0.5) * factor, (columns + 0.5) * factor


def _is_specimen(reduced: Image.Image, glass: Glass | None, factor: float) -> np.ndarray:
    """Which samples of an RGB copy, ``factor`` times smaller than full detail, show specimen."""
    from scipy import ndimage

    if glass is None:
        return np.asarray(reduced).max(axis=2) > _BLACK
    grey, blue, red = (np.asarray(band) for band in reduced.convert("YCbCr").split())
    glass_pixel = Image.new("RGB", (1, 1), glass.colour).convert("YCbCr")
    glass_grey, glass_blue, glass_red = glass_pixel.tobytes()
    noise = glass.noise / factor

    padded = np.pad(grey, _WINDOW, mode="edge")  # Or a thin strip of padding would look like a dark line.
    depth = ndimage.black_tophat(padded, size=_WINDOW)[_WINDOW:-_WINDOW, _WINDOW:-_WINDOW]
    darker = depth > max(_CONTRAST * glass_grey, 8 * noise)

    light = grey / np.float32(max(glass_grey, 1))  # Shade scales the glass's chroma with its brightness.
    blue_shift = blue - (128 + (glass_blue - 128) * light)
    red_shift = red - (128 + (glass_red - 128) * light)
    stained = blue_shift**2 + red_shift**2 > max(_HUE * glass_grey, 4 * noise) ** 2
    return darker | (stained & (light < 1))


def samples_a_tile(ys: np.ndarray, xs: np.ndarray, side: float, grid: tuple[int, int]) -> np.ndarray:
    """How many of the points fall in each tile of the grid."""
    rows = (ys // side).astype(int)
    columns = (xs // side).astype(int)
    inside = (rows < grid[0]) & (columns < grid[1])
    return np.bincount(rows[inside] * grid[1] + columns[inside], minlength=grid[0] * grid[1]).reshape(grid)


def flattened(image: Image.Image, background: str | tuple[int, ...]) -> Image.Image:
    """The image in RGB, with ``background`` behind what is transparent."""
    if image.mode != "RGBA":
        return image if image.mode == "RGB" else image.convert("RGB")
    flat = Image.new("RGB", image.size, background)
    flat.paste(image, mask=image)
    return flat

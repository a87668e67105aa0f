"""Attention drawn over a patient's images, all on one scale, as in the paper's Fig. 2."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from PIL import Image

from raamil.images.decoding import read_image
from raamil.tables.spreadsheets import csv_bytes

COLOURS = "inferno"
SCALE_LABEL = "attention (1 = an even spread over the patient's images)"
REGIONS = 5


def relative(attention: np.ndarray) -> np.ndarray:
    """A bag's attention as multiples of an even spread."""
    return attention * attention.size


def scale_top(heat: np.ndarray) -> float:
    """The top of a patient's scale. It is never below 2, so that a flat map does not look like a finding."""
    return max(float(heat.max()), 2.0)


def overlay(image: Image.Image, heat: np.ndarray, top: float) -> Image.Image:
    """``heat`` (rows, columns) stretched over the whole image, as the image was for the encoder."""
    levels = Image.fromarray(np.rint(np.clip(heat / top, 0, 1) * 255).astype(np.uint8))
    coloured = levels.resize(image.size, Image.Resampling.BILINEAR)
    coloured.putpalette(colormaps[COLOURS](np.arange(256), bytes=True)[:, :3].tobytes())
    return Image.blend(image.convert("L").convert("RGB"), coloured.convert("RGB"), 0.6)


def peaks(heat: np.ndarray, count: int) -> list[tuple[int, int, int]]:
    """The most attended (image, row, column) positions, each outside the regions of those before it."""
    left, found = heat.copy(), list[tuple[int, int, int]]()
    while len(found) < count and left.max() >= 0:
        image, row, column = (int(index) for index in np.unravel_index(left.argmax(), left.shape))
        found.append((image, row, column))
        left[image, max(row - 2, 0) : row + 3, max(column - 2, 0) : column + 3] = -1
    return found


def write_heatmaps(folder: Path, paths: Sequence[Path], attention: np.ndarray) -> None:
    """One map for each image at its own size, the scale, and the top regions at full resolution."""
    folder.mkdir(parents=True, exist_ok=True)
    heat = relative(attention)
    top, regions, table = scale_top(heat), peaks(heat, REGIONS), []
    rows, columns = heat.shape[1:]
    for index, path in enumerate(paths):
        image = read_image(path)
        overlay(image, heat[index], top).save(folder / f"{index + 1:03d}-{path.stem[:60]}.png", compress_level=3)
        for rank, (owner, row, column) in enumerate(regions, 1):
            if owner == index:
                left, right = _span(column, columns, image.width)
                upper, lower = _span(row, rows, image.height)
                image.crop((left, upper, right, lower)).save(folder / f"region-{rank}.png")
                table.append((rank, str(path), left, upper, right, lower, float(heat[index, row, column])))
    header = ["region", "image", "left", "top", "right", "bottom", "attention"]
    (folder / "regions.csv").write_bytes(csv_bytes(header, sorted(table)))
    figure = Figure(figsize=(5, 0.9), layout="constrained")
    scale = ScalarMappable(Normalize(0, top), COLOURS)
    figure.colorbar(scale, cax=figure.add_subplot(), orientation="horizontal", label=SCALE_LABEL)
    figure.savefig(folder / "scale.png", dpi=120)


def _span(position: int, tokens: int, pixels: int) -> tuple[int, int]:
    """The pixels under a token and its two neighbours."""
    return max(position - 1, 0) * pixels // tokens, -(-min(position + 2, tokens) * pixels // tokens)

"""Attention drawn over a patient's sources, all on one scale, as in the paper's Fig. 2."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from raamil.images import feature_files
from raamil.images.attention import AttentionMap, Box, relative, scale_top, top_regions
from raamil.images.decoding import read_image
from raamil.images.slides import Slide, is_slide
from raamil.tables.spreadsheets import csv_bytes

COLOURS = "inferno"
SCALE_LABEL = "attention (1 = an even spread over the patient's images)"
REGIONS = 5
LONGEST = 4096
"""The longest side of a picture of a slide."""
_ANY_MPP = 1.0
"""Pictures are cut by pixels, so a slide that does not state its pixel size needs none here."""


def has_pixels(path: Path) -> bool:
    return path.suffix.lower() not in feature_files.SUFFIXES


def picture(path: Path, box: Box | None, longest: int = LONGEST) -> Image.Image:
    """What a source shows in ``box``, at full detail if that fits. A feature file shows an empty ground."""
    left, top, right, bottom = box = box or (0, 0, longest // 4, longest)
    scale = min(longest / max(right - left, bottom - top), 1)
    size = (max(round((right - left) * scale), 1), max(round((bottom - top) * scale), 1))
    if not has_pixels(path):
        return Image.new("RGB", size, "white")
    if is_slide(path):
        with Slide(path, _ANY_MPP) as slide:
            return slide.read(box, size)
    return read_image(path).crop(box).resize(size, Image.Resampling.BICUBIC, reducing_gap=3)


def overlay(image: Image.Image, heat: np.ndarray, top: float) -> Image.Image:
    """``heat`` (rows, columns) stretched over the whole image. Where it is NaN, the image is only greyed."""
    missing = np.isnan(heat)
    levels = Image.fromarray(np.rint(np.clip(np.nan_to_num(heat) / top, 0, 1) * 255).astype(np.uint8))
    coloured = levels.resize(image.size, Image.Resampling.BILINEAR)
    coloured.putpalette(colormaps[COLOURS](np.arange(256), bytes=True)[:, :3].tobytes())
    grey = image.convert("L").convert("RGB")
    holes = Image.fromarray(missing).resize(image.size, Image.Resampling.NEAREST)
    return Image.composite(grey, Image.blend(grey, coloured.convert("RGB"), 0.6), holes)


def heatmap_files(paths: Sequence[Path], maps: Sequence[AttentionMap], *, blended: bool = False) -> dict[str, bytes]:
    """A map for each source, the scale, and the top regions at full resolution.

    The scale says so where the model is ``blended`` with a linear member, which the maps do not show.
    """
    files = {}
    heats = relative(maps)
    top = scale_top(heats)
    for number, (path, attention, heat) in enumerate(zip(paths, maps, heats, strict=True), 1):
        if attention.box is not None:
            files[f"{number:03d}-{path.stem[:60]}.png"] = signed_png(_map(path, attention.box, heat, top))

    rows = []
    for rank, region in enumerate(top_regions(maps, REGIONS), 1):
        path = paths[region.source]
        if region.box is not None and has_pixels(path):
            files[f"region-{rank}.png"] = signed_png(picture(path, region.box))
        rows.append((rank, str(path), *(region.box or [""] * 4), region.heat, region.row, region.column))
    header = ["region", "image", "left", "top", "right", "bottom", "attention", "row", "column"]
    files["regions.csv"] = csv_bytes(header, rows)

    figure = Figure(figsize=(5, 0.9 + 0.25 * blended), layout="constrained")
    scale = ScalarMappable(Normalize(0, top), COLOURS)
    figure.colorbar(scale, cax=figure.add_subplot(), orientation="horizontal", label=SCALE_LABEL)
    if blended:
        figure.suptitle("Only the attention member is shown, and not the linear member.", fontsize=9)
    drawn = io.BytesIO()
    figure.savefig(drawn, format="png", dpi=120, metadata={"Software": "raamil"})
    return files | {"scale.png": drawn.getvalue()}


def _map(path: Path, box: Box, heat: np.ndarray, top: float) -> Image.Image:
    """An image's map has the image's own size, so that the two can be laid over each other."""
    if not has_pixels(path) or is_slide(path):
        return overlay(picture(path, box, LONGEST // 2), heat, top)
    image = read_image(path)
    whole = image.convert("L").convert("RGB")
    whole.paste(overlay(image.crop(box), heat, top), box)
    return whole


def signed_png(image: Image.Image) -> bytes:
    """The signature keeps it out of bags, and lets raamil replace it."""
    signature, content = PngInfo(), io.BytesIO()
    signature.add_text("Software", "raamil")
    image.save(content, "PNG", compress_level=3, pnginfo=signature)
    return content.getvalue()

"""Evidence drawn over a patient's sources, all on one scale, as in the paper's Fig. 2."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from raamil.ensemble import Prediction
from raamil.images.evidence import Evidence, relative, scale_top
from raamil.images.positions import fitted
from raamil.members import SEARCHED
from raamil.sources.source import LONGEST, Source
from raamil.tables.spreadsheets import csv_bytes

COLOURS = "inferno"
SCALE_LABEL = "evidence (1 = an even spread over the patient's images)"
_PLACE_COLUMNS = ["image", "left", "top", "right", "bottom", "attention", "row", "column"]
_HEADER = ["region", *_PLACE_COLUMNS, "member", "class", "evidence"]


def drawn(source: Source, heat: Evidence, longest: int) -> tuple[Image.Image, np.ndarray]:
    """A picture of what the source's grid covers, and the heat to lay over it. Each cell shows its hottest token."""
    grid, box = heat.on_grid(np.maximum, most_cells=longest**2)
    assert box is not None
    return source.picture(box, longest) or Image.new("RGB", fitted(box, longest), "white"), grid


def overlay(image: Image.Image, heat: np.ndarray, top: float) -> Image.Image:
    """``heat`` (rows, columns) stretched over the whole image. Where it is NaN, the image is only greyed."""
    missing = np.isnan(heat)
    levels = Image.fromarray(np.rint(np.clip(np.nan_to_num(heat) / top, 0, 1) * 255).astype(np.uint8))
    coloured = levels.resize(image.size, Image.Resampling.BILINEAR)
    coloured.putpalette(colormaps[COLOURS](np.arange(256), bytes=True)[:, :3].tobytes())
    grey = image.convert("L").convert("RGB")
    holes = Image.fromarray(missing).resize(image.size, Image.Resampling.NEAREST)
    return Image.composite(grey, Image.blend(grey, coloured.convert("RGB"), 0.6), holes)


def heatmap_files(sources: Sequence[Source], prediction: Prediction, regions: int, note: str = "") -> dict[str, bytes]:
    """A map for each source, the scale with a ``note`` above it, and the top regions at full resolution."""
    files = {}
    heats = relative(prediction.shown)
    attention = relative(prediction.evidence[SEARCHED])
    top = scale_top(heats)
    for number, (source, heat) in enumerate(zip(sources, heats, strict=True), 1):
        if heat.frame.box is not None:
            files[f"{number:03d}-{source.path.stem[:60]}.png"] = signed_png(_map(source, heat, top))
    rows = []
    for rank, region in enumerate(prediction.regions(regions), 1):
        source = sources[region.source]
        if region.box and (picture := source.picture(region.box)):
            files[f"region-{rank}.png"] = signed_png(picture)
        attended = region.heat if prediction.regions_from == SEARCHED else attention[region.source].at(region)
        place = (str(source.path), *(region.box or [""] * 4), attended, region.row, region.column)
        rows.append((rank, *place, prediction.regions_from, prediction.class_of(region), region.heat))
    files["regions.csv"] = csv_bytes(_HEADER, rows)

    figure = Figure(figsize=(5, 0.9 + (0.25 if note else 0)), layout="constrained")
    scale = ScalarMappable(Normalize(0, top), COLOURS)
    figure.colorbar(scale, cax=figure.add_subplot(), orientation="horizontal", label=SCALE_LABEL)
    if note:
        figure.suptitle(note, fontsize=9)
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=120, metadata={"Software": "raamil"})
    return files | {"scale.png": content.getvalue()}


def _map(source: Source, heat: Evidence, top: float) -> Image.Image:
    """A field's map has the field's own size, so that the two can be laid over each other."""
    image = source.whole_field(heat.frame)
    if image is None:
        return overlay(*drawn(source, heat, LONGEST // 2), top)
    grid, box = heat.on_grid(np.maximum)
    whole = image.convert("L").convert("RGB")
    whole.paste(overlay(image.crop(box), grid, top), box)
    return whole


def signed_png(image: Image.Image) -> bytes:
    """A PNG marked as raamil's, so that it is never listed among a patient's images."""
    signature = PngInfo()
    content = io.BytesIO()
    signature.add_text("Software", "raamil")
    image.save(content, "PNG", compress_level=3, pnginfo=signature)
    return content.getvalue()

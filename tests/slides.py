"""Generated slides: tissue drawn in microns, so that scans of any resolution show the same specimen."""

import numpy as np
import tifffile
from PIL import Image, ImageDraw

GLASS, CYTOPLASM, NUCLEUS = (242, 240, 243), (226, 150, 190), (90, 50, 140)


def scan(microns, mpp, tissue=(), lesion=None, seed=0):
    """A square of glass with boxes (in microns) of tissue, which is dotted with nuclei 6 microns wide.

    The lesion's box holds the same amount of chromatin as fine specks, so that from afar it looks the same.
    """
    rng = np.random.default_rng(seed)
    image = Image.new("RGB", (round(microns / mpp),) * 2, GLASS)
    pen = ImageDraw.Draw(image)
    for box, width in [*((box, 6) for box in tissue), *([(lesion, 2)] if lesion else [])]:
        left, top, right, bottom = box
        pen.rectangle([edge / mpp for edge in box], CYTOPLASM)
        corners = np.stack(
            np.meshgrid(np.arange(left, right - width, 2 * width), np.arange(top, bottom - width, 2 * width))
        )
        for x, y in (corners.reshape(2, -1).T + rng.integers(0, width, (corners[0].size, 2))).tolist():
            pen.rectangle([x / mpp, y / mpp, (x + width) / mpp - 1, (y + width) / mpp - 1], NUCLEUS)
    return image


def write_slide(path, image, mpp, downsamples=(1, 4, 16), compression="jpeg"):
    """A tiled pyramidal TIFF. With no ``mpp`` it states no pixel size."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tifffile.TiffWriter(path) as tiff:
        for downsample in downsamples:
            scale = {"resolution": (1e4 / mpp / downsample,) * 2, "resolutionunit": "CENTIMETER"} if mpp else {}
            pixels = np.asarray(image.reduce(downsample))
            tiff.write(
                pixels,
                tile=(256, 256),
                compression=compression,
                subfiletype=int(downsample > 1),
                metadata=None,
                **scale,
            )
    return path

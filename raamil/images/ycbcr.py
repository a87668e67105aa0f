"""Telling by its colours whether a slide's decoder leaves a level as YCbCr.

JPEG 2000 without a colour transform of its own does not say what it holds, and converters' headers are often wrong.
"""

from itertools import product

import numpy as np

from raamil.images.scans import Scan

_PROBES = 4  # Across, and as many down.
_PROBE_SIDE = 192
_TO_RGB = np.array([[1, 0, 1.402], [1, -0.344136, -0.714136], [1, 1.772, 0]])
_OVERSHOOT = 24  # How far lossy compression may carry a colour outside 0 to 255.
_GLASS_LUMA = 190
_GLASS_CHROMA = 20
_LEAST_SHARE = 0.01
_MAJORITY = 10


def looks_ycbcr(scan: Scan, level: int) -> bool | None:
    """None where the level's colours do not tell.

    Read as YCbCr, glass that is YCbCr is bright and grey. Glass and pale tissue that are RGB give impossible colours.
    """
    values = _probed(scan, level) - np.array([0, 128, 128])
    colours = values @ _TO_RGB.T
    impossible = ((colours < -_OVERSHOOT) | (colours > 255 + _OVERSHOOT)).any(axis=1)
    glass = (values[:, 0] > _GLASS_LUMA) & (np.abs(values[:, 1:]) < _GLASS_CHROMA).all(axis=1)
    for_rgb = int(impossible.sum())
    for_ycbcr = int((glass & ~impossible).sum())
    needed = max(_LEAST_SHARE * len(values), _MAJORITY * min(for_rgb, for_ycbcr))
    return for_ycbcr > for_rgb if max(for_rgb, for_ycbcr) > needed else None


def _probed(scan: Scan, level: int) -> np.ndarray:
    """Pixels from all over a level, less those that are empty or filled with zeros."""
    width, height = scan.levels[level].size
    lefts = np.unique(np.linspace(0, max(width - _PROBE_SIDE, 0), _PROBES, dtype=int)).tolist()
    tops = np.unique(np.linspace(0, max(height - _PROBE_SIDE, 0), _PROBES, dtype=int)).tolist()
    probes = [scan.region(level, left, top, (_PROBE_SIDE, _PROBE_SIDE)) for left, top in product(lefts, tops)]
    pixels = np.vstack([np.asarray(probe) for probe in probes])[::4, ::4, :3].reshape(-1, 3)
    return pixels[pixels.any(axis=1)]

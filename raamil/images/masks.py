"""Telling a segmentation mask from a photograph, by its pixels."""

import numpy as np
from PIL import Image

_MOST_LEVELS = 8
_NEAR = 32
"""How far JPEG or resizing takes most of a mask's values from where they were."""
_LONGEST = 512


def is_mask(image: Image.Image, counts: np.ndarray) -> bool:
    """``counts`` is the image's histogram: (3, 256)."""
    if np.count_nonzero(counts, axis=1).max() <= _MOST_LEVELS:
        return True
    return _is_black_and_white(counts) or _has_flat_areas(image, counts)


def _is_black_and_white(counts: np.ndarray) -> bool:
    """Whether it has no colour, and far more black pixels and far more white ones than grey ones.

    A sparse field through an eyepiece is dark and bright too, but its glass has noise, and is not pure white.
    """
    low = counts[0, :_NEAR].sum()
    high = counts[0, -_NEAR:].sum()
    between = counts[0, _NEAR:-_NEAR].sum()
    is_white = counts[0, -_NEAR // 8 :].sum() > high / 2
    return bool((counts == counts[0]).all() and min(low, high) > 2 * between and is_white)


def _has_flat_areas(image: Image.Image, counts: np.ndarray) -> bool:
    """As with a colour for each cell: pixels equal their neighbours, and where they do not, the step is large."""
    if counts.max(axis=1).min() < counts[0].sum() / 5:  # Such a mask has a background, which spares most photographs.
        return False
    left = max(image.width - _LONGEST, 0) // 2
    top = max(image.height - _LONGEST, 0) // 2
    box = (left, top, min(left + _LONGEST, image.width), min(top + _LONGEST, image.height))
    values = np.asarray(image.crop(box), np.int16)
    steps = np.abs(np.diff(values, axis=1)).max(axis=2)
    drawn = (values[:, 1:] != counts.argmax(axis=1)).any(axis=2)
    edges = steps[steps > 0]
    return bool(len(edges) and drawn.any() and np.mean(steps[drawn] == 0) > 0.8 and np.median(edges) > 4)

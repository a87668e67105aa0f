"""Recognising an image that was recompressed, resized, turned or flipped, or features that were extracted again.

An image's likeness is 364 bits: the signs of the middle cosine frequencies of a small grey thumbnail's detail. A copy's
differ in a few per cent, and another field's in about half. Turns and flips only swap and negate frequencies, so one
likeness stands for all eight. The hold-out record keeps likenesses: never change how one is made.
"""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
from PIL import Image

MOST_DIFFERENT = 0.15
"""The share of bits in which a near-copy may differ."""

_SIDE = 48
_FREQUENCIES = np.arange(20)
_COSINES = np.cos(np.pi * _FREQUENCIES[:, None] * (np.arange(_SIDE) + 0.5) / _SIDE)
_KEPT = np.maximum.outer(_FREQUENCIES, _FREQUENCIES) >= 6  # The lowest are lighting, which all fields share.
_BITS = int(_KEPT.sum())
_BLUR = np.exp(-((np.subtract.outer(np.arange(_SIDE), np.arange(_SIDE)) / 1.5) ** 2) / 2)
_BLUR /= _BLUR.sum(axis=1, keepdims=True)
_BUCKET = 32
"""The most likenesses that one lookup compares, which keeps the search linear where thousands are alike."""


def likeness_of(image: Image.Image) -> str:
    """As hexadecimal text. It is empty where there is too little detail to tell one image from another."""
    small = image.resize((2 * _SIDE, 2 * _SIDE), Image.Resampling.BOX) if min(image.size) > 8 * _SIDE else image
    grey = np.asarray(small.convert("F").resize((_SIDE, _SIDE), Image.Resampling.BILINEAR), float)
    detail = grey - _BLUR @ grey @ _BLUR.T
    if (np.abs(detail) > 1).mean() < 0.02:
        return ""
    # Strong edges count no more than faint ones, so that a shared scale bar or eyepiece rim decides nothing.
    levelled = detail / (np.abs(detail) + 1)
    signs = (_COSINES @ levelled @ _COSINES.T)[_KEPT] > 0
    return np.packbits(signs).tobytes().hex()


def likeness_of_features(values: np.ndarray) -> str:
    """For (tiles, width): whether the highest tile lies in an odd or an even band, along each of some fixed directions.

    A band is a quarter as wide as the tiles are spread. Another GPU's rounding moves a tile far less than that, and
    another patient's highest tile lies several bands away. Their order plays no part, and losing a few does little.
    """
    directions, offsets = _directions(values.shape[1])
    projected = np.vstack([values[n : n + 8192].astype(np.float32) @ directions for n in range(0, len(values), 8192)])
    spread = float(projected.std(axis=0).mean() if len(values) > 1 else projected.std() / 4)
    if spread < 1e-6:
        return ""
    band = 2.0 ** round(math.log2(spread)) / 4  # Rounded, so that a copy has the very same.
    return np.packbits(np.floor(projected.max(axis=0) / band + offsets) % 2 == 1).tobytes().hex()


@lru_cache(maxsize=2)
def _directions(width: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.RandomState(0)  # The one generator whose stream NumPy never changes.
    offsets = random.uniform(0, 2, _BITS)
    return (random.standard_normal((width, _BITS)) / math.sqrt(width)).astype(np.float32), offsets


def near_copies(asked: Sequence[str], known: Sequence[str]) -> list[tuple[int, int]]:
    """The (asked, known) indices of likenesses that match in some orientation, the closest first.

    Only those that agree in one whole run of 16 bits are compared. At a tenth of bits different, 99% of pairs do.
    An empty likeness matches nothing.
    """
    asked_at = [index for index, likeness in enumerate(asked) if likeness]
    known_at = [index for index, likeness in enumerate(known) if likeness]
    if not asked_at or not known_at:
        return []
    pairs = _matches(_bits([asked[index] for index in asked_at]), _bits([known[index] for index in known_at]))
    return [(asked_at[row], known_at[other]) for row, other in pairs]


def _matches(asked: np.ndarray, known: np.ndarray) -> list[tuple[int, int]]:
    stored = _runs(known)
    queries = [_runs(bits) for bits in _orientations(asked)]
    closest: dict[tuple[int, int], int] = {}
    for run in range(_BITS // 16):
        order = np.argsort(stored[:, run], kind="stable")
        starts = np.searchsorted(stored[order, run], np.arange(2**16 + 1))
        for query in queries:
            value = query[:, run].astype(int)
            first = starts[value]
            sizes = starts[value + 1] - starts[value]
            for offset in range(min(sizes.max(), _BUCKET)):
                rows = np.flatnonzero(sizes > offset)
                others = order[first[rows] + offset]
                differing = np.bitwise_count(query[rows] ^ stored[others]).sum(axis=1)
                near = differing <= MOST_DIFFERENT * _BITS
                pairs = zip(rows[near].tolist(), others[near].tolist(), strict=True)
                closest.update(zip(pairs, differing[near].tolist(), strict=True))
    return sorted(closest, key=lambda pair: (closest[pair], pair))


def _bits(likenesses: Sequence[str]) -> np.ndarray:
    packed = np.frombuffer(bytes.fromhex("".join(likenesses)), np.uint8).reshape(len(likenesses), -1)
    return np.unpackbits(packed, axis=1, count=_BITS).astype(bool)


def _runs(bits: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.packbits(bits, axis=1)).view(np.uint16)


def _orientations(bits: np.ndarray) -> Iterator[np.ndarray]:
    """A flip negates the odd frequencies along its axis, and a transposition swaps the axes."""
    down, across = np.nonzero(_KEPT)
    odd_down = down % 2 == 1
    odd_across = across % 2 == 1
    for turned in (bits, bits[:, np.lexsort((down, across))]):
        yield from (turned, turned ^ odd_down, turned ^ odd_across, turned ^ odd_down ^ odd_across)

"""Stain normalisation. torchstain measures a source's stain once, and one colour map then serves all its tiles."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from operator import methodcaller

import numpy as np
from PIL import Image, ImageFilter

from raamil.errors import InputError, listed

_GLASS = 240  # The grey that glass becomes, which is torchstain's own.
_STAINED = 0.15  # The optical density from which a pixel counts as stained, as in Macenko et al.
_MOST_PIXELS = 2**18
_FEWEST_STAINED = 100
_TABLE_SIDE = 33

Recolour = Callable[[Image.Image], Image.Image]


@dataclass(frozen=True)
class StainReference:
    """The stain that every source is mapped to: medians over the samples, and no one's pixels."""

    method: str
    values: list[float]
    """Reinhard: the means, then the deviations, of L, a and b. Macenko: the 3 x 2 stain matrix, then the two maxima."""


class _Unusable(Exception):
    """Why a sample's stain cannot be measured."""


def fit_stain(method: str, samples: Iterable[tuple[str, Image.Image]]) -> StainReference:
    """The median stain of the named samples. Those whose stain cannot be measured are passed over."""
    measured = []
    failed = []
    for name, sample in samples:
        try:
            measured.append(_measure(method, sample)[1])
        except _Unusable as cause:
            failed.append(f"{name} ({cause})")
    if not measured:
        raise InputError(f"--stain {method} cannot be fitted on any image: {listed(failed, 3)}. Leave out --stain.")
    return StainReference(method, np.median(measured, axis=0).tolist())


def normaliser(reference: StainReference, sample: Image.Image, name: str) -> Recolour:
    """The map from the stain of ``sample`` to the reference, for RGB images of the same source."""
    try:
        glass, measured = _measure(reference.method, sample)
    except _Unusable as cause:
        raise InputError(
            f"--stain {reference.method} fails on {name}: {cause}. Remove the image, or use a study without --stain."
        ) from None
    levels = np.linspace(0, 255, _TABLE_SIDE)
    blue, green, red = np.meshgrid(levels, levels, levels, indexing="ij")  # In Pillow's order, red changes fastest.
    colours = _balanced(np.stack([red, green, blue], axis=-1).reshape(-1, 3), glass)
    recolour = _reinhard if reference.method == "reinhard" else _macenko
    mapped = recolour(colours, measured, np.array(reference.values))
    table = ImageFilter.Color3DLUT(_TABLE_SIDE, np.clip(mapped / 255, 0, 1).astype(np.float32).ravel())
    return methodcaller("filter", table)


def _measure(method: str, sample: Image.Image) -> tuple[np.ndarray, np.ndarray]:
    """The colour of a sample's glass, and the values of its stain."""
    from torchstain.base.normalizers import MacenkoNormalizer, ReinhardNormalizer

    stride = max((sample.width * sample.height / _MOST_PIXELS) ** 0.5, 1)
    size = (max(int(sample.width / stride), 1), max(int(sample.height / stride), 1))
    pixels = np.asarray(sample.resize(size, Image.Resampling.NEAREST).convert("RGB"), float).reshape(-1, 3)
    pixels = pixels[pixels.max(axis=1) > 10]  # Black is padding.
    glass = _glass_colour(pixels)
    balanced = _balanced(pixels, glass)
    density = _density(balanced)
    stained = balanced[density.max(axis=1) > _STAINED][None]
    if stained.shape[1] < _FEWEST_STAINED:
        raise _Unusable("it shows almost no stained tissue")

    if method == "reinhard":
        reinhard = ReinhardNormalizer(backend="numpy")
        reinhard.fit(stained)
        if reinhard.target_stds[0] < 0.5:
            raise _Unusable("its tissue is of one flat colour")
        return glass, np.concatenate([reinhard.target_means, reinhard.target_stds]).astype(float)

    if (density.min(axis=1) >= _STAINED).sum() < _FEWEST_STAINED:
        raise _Unusable("its stain is too faint")
    macenko = MacenkoNormalizer(backend="numpy")
    macenko.fit(stained, Io=_GLASS, beta=_STAINED)
    first, second = macenko.HERef.T
    if not (first @ second < np.cos(np.radians(2)) and macenko.maxCRef.min() > 0.01):
        raise _Unusable("two stains cannot be told apart in it")
    return glass, np.concatenate([macenko.HERef.ravel(), macenko.maxCRef])


def _glass_colour(pixels: np.ndarray) -> np.ndarray:
    """The colour of the brightest pixels, unless even those are stained."""
    if len(pixels):
        brightness = pixels.mean(axis=1)
        colour = np.median(pixels[brightness >= np.percentile(brightness, 98)], axis=0)
        red, green, blue = colour
        is_pink = green < 0.92 * min(red, blue)  # A lamp tints glass blue, yellow or green, and eosin does this.
        if colour.min() > max(0.65 * colour.max(), 100) and not is_pink:
            return colour
    return np.full(3, _GLASS)


def _balanced(colours: np.ndarray, glass: np.ndarray) -> np.ndarray:
    """Colours as under a lamp that makes the glass neutral."""
    return np.minimum(colours / glass, 1) * _GLASS


def _density(colours: np.ndarray) -> np.ndarray:
    return -np.log((colours + 1) / _GLASS)


def _reinhard(colours: np.ndarray, measured: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Match the mean and deviation of L, a and b. The change fades out towards glass, which it would tint."""
    from torchstain.numpy.utils import lab2rgb, lab_merge, lab_split, rgb2lab

    lab = np.stack(lab_split(rgb2lab(colours / 255)), axis=-1)
    gain = np.minimum(wanted[3:] / np.maximum(measured[3:], 1e-3), 4)  # More would turn noise into colour.
    matched = 255 * lab2rgb(lab_merge(*((lab - measured[:3]) * gain + wanted[:3]).T))
    share = np.clip((_density(colours).max(axis=1, keepdims=True) - 0.05) / (2 * _STAINED), 0, 1)
    return share * matched + (1 - share) * colours


def _macenko(colours: np.ndarray, measured: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Unmix into the source's two stains, scale them, and mix the reference's."""
    concentrations = _density(colours) @ np.linalg.pinv(measured[:6].reshape(3, 2)).T
    density = (concentrations * wanted[6:] / measured[6:]) @ wanted[:6].reshape(3, 2).T
    return _GLASS * np.exp(-np.maximum(density, -1))

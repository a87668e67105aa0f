"""Bags of features that CLAM, TRIDENT, STAMP or a script has saved. No code in a file is run."""

import hashlib
import math
import pickle
import re
import zipfile
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np

from raamil.errors import COPY_AGAIN, FileError, InputError
from raamil.images.lattice import grid_places, tile_step
from raamil.images.scans import positive

SUFFIXES = {".h5", ".hdf5", ".pt", ".pth", ".npy", ".npz"}
MAX_VALUES = 600_000_000
"""Tiles times width, for one file: over 200,000 tiles of the widest common encoder."""

_FEATURE_NAMES = ("features", "feats")
_PROBLEMS = {
    "unreadable": ("is not a readable .h5, .pt, .npy or .npz file of features", COPY_AGAIN),
    "code": ("holds Python objects or links to other files, which raamil does not follow", "Save the tensor alone."),
    "too large": (f"is over the limit of {MAX_VALUES:,} values a file", "Extract fewer tiles."),
    "no features": ('holds no "features" or "feats"', "Give the folder of features, not that of patch coordinates."),
    "empty": ("holds the features of no tile, as when no tissue was found", "Remove it, or extract it again."),
    "shape": ("does not hold a table of numbers with one row for each tile", "Save the features as tiles x width."),
    "not finite": ("holds NaN or infinite features", "Extract it again, or remove it."),
    "range": (
        "holds features beyond 65,504, which float16 cannot hold",
        "If some columns are coordinates, save those apart. Otherwise scale all files' features down alike.",
    ),
    "coordinates": ("does not hold one finite x and y for each row of features", "Save its coordinates again."),
}


class FeatureFileError(FileError):
    def __init__(self, name: str, kind: str) -> None:
        super().__init__(name, *_PROBLEMS[kind])
        self.args = (name, kind)
        self.kind = kind


@dataclass(frozen=True, eq=False)
class FeatureBag:
    values: np.ndarray
    """(N, D) in float16."""
    places: np.ndarray | None
    """(N, 2): each tile's own row and column on the tile grid. None without coordinates."""
    origin: tuple[float, float]
    """x and y of the grid's corner, in the file's coordinates: level-0 pixels, but microns for STAMP 2."""
    step: float
    """From one tile to the next, in the same unit."""
    extractor: str
    """The encoder that the file names, or nothing."""
    key: str
    """A hash of the values alone."""
    corners: np.ndarray | None = None
    """(N, 2): each tile's x and y as the file gives them, which can lie off the grid."""
    tiling: str = ""
    """The size and the scale of a tile in words, where the file states them."""

    @property
    def blank(self) -> bool:
        return bool((self.values == self.values[0, 0]).all())


@dataclass(frozen=True)
class _Content:
    features: np.ndarray
    coordinates: np.ndarray | None = None
    tile_size: float | None = None
    extractor: str = ""
    tiling: str = ""


def read_features(source: Path | BinaryIO, name: str | None = None) -> FeatureBag:
    """Read any of the formats, told by content, or raise a ``FeatureFileError`` that calls it ``name``."""
    name = name or str(source)
    try:
        with source.open("rb") if isinstance(source, Path) else nullcontext(source) as file:
            start = file.read(8)
            file.seek(0)
            if start == b"\x89HDF\r\n\x1a\n":
                return _bag(_read_hdf5(file, name), name)
            if start.startswith(b"\x93NUMPY"):
                return _bag(_read_numpy(file, name), name)
            if start.startswith(b"PK") and all(part.endswith(".npy") for part in zipfile.ZipFile(file).namelist()):
                return _bag(_read_numpy_archive(file, name), name)
            if start.startswith((b"PK", b"\x80")):
                return _bag(_read_torch(file, name), name)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Each library raises several kinds of error on damaged data.
        raise FeatureFileError(name, "unreadable") from error
    raise FeatureFileError(name, "unreadable")


def _read_hdf5(file: BinaryIO, name: str) -> _Content:
    import h5py

    def dataset(key: str) -> np.ndarray | None:
        link = root.get(key, getlink=True)
        if link is None:
            return None
        if not isinstance(link, h5py.HardLink) or root[key].is_virtual or root[key].external:
            raise FeatureFileError(name, "code")
        _check_declared(root[key].shape or (), root[key].dtype, name)
        return np.asarray(root[key][()])

    with h5py.File(file, "r") as root:
        key = _feature_name(root, name)
        features = np.asarray(dataset(key))
        coordinates = dataset("coords")
        augmented = dataset("augmented")
        if augmented is not None:  # STAMP 1 appends augmented copies of the tiles.
            original = ~augmented.astype(bool)
            features = features[original]
            if coordinates is not None and len(coordinates) == len(original):
                coordinates = coordinates[original]
        stated = {**({} if coordinates is None else root["coords"].attrs), **root.attrs}
        tile_size = stated.get("tile_size_um", stated.get("patch_size_level0"))
        extractor = root.attrs.get("extractor", root[key].attrs.get("encoder", ""))
    extractor = extractor.decode() if isinstance(extractor, bytes) else str(extractor)
    extractor = re.sub(r"-[0-9a-f]{8}$", "", extractor)  # STAMP appends a hash of its own code.
    return _Content(features, coordinates, float(tile_size) if tile_size else None, extractor, _tiling(stated))


def _tiling(stated: Mapping[str, Any]) -> str:
    """As STAMP and TRIDENT state it. The scanner's own power, and so the step in its pixels, may differ freely."""
    if microns := positive(stated.get("tile_size_um")):
        return f"{microns:.0f} microns"
    power = positive(stated.get("target_magnification"))
    pixels = positive(stated.get("patch_size"))
    if power and pixels:
        return f"{pixels:.0f} px at {power:g}x"
    return f"{power:g}x" if power else ""


def _read_numpy(file: BinaryIO, name: str) -> _Content:
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise FeatureFileError(name, "code")
    _check_declared(shape, dtype, name)
    file.seek(0)
    return _Content(np.load(file, allow_pickle=False))


def _read_numpy_archive(file: BinaryIO, name: str) -> _Content:
    def array(key: str) -> np.ndarray:
        with archive.open(parts[key]) as part:
            return _read_numpy(cast(BinaryIO, part), name).features

    with zipfile.ZipFile(file) as archive:
        parts = {part.removesuffix(".npy"): part for part in archive.namelist()}
        key = "arr_0" if list(parts) == ["arr_0"] else _feature_name(parts, name)
        return _Content(array(key), array("coords") if "coords" in parts else None)


def _read_torch(file: BinaryIO, name: str) -> _Content:
    import torch

    def array(tensor: object) -> np.ndarray:
        if not isinstance(tensor, torch.Tensor):
            raise FeatureFileError(name, "shape")
        if tensor.numel() > MAX_VALUES:
            raise FeatureFileError(name, "too large")
        return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)

    if zipfile.is_zipfile(file) and sum(part.file_size for part in zipfile.ZipFile(file).infolist()) > 4 * MAX_VALUES:
        raise FeatureFileError(name, "too large")
    file.seek(0)
    try:
        saved = torch.load(file, "cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise FeatureFileError(name, "code") from None
    if not isinstance(saved, dict):
        return _Content(array(saved))
    return _Content(array(saved[_feature_name(saved, name)]), array(saved["coords"]) if "coords" in saved else None)


def _feature_name(saved: Mapping[str, Any], name: str) -> str:
    for key in _FEATURE_NAMES:
        if key in list(saved):  # Listing follows no HDF5 link.
            return key
    raise FeatureFileError(name, "no features")


def _check_declared(shape: tuple[int, ...], dtype: np.dtype, name: str) -> None:
    if dtype.kind not in "biuf":
        raise FeatureFileError(name, "shape")
    if math.prod(shape) > MAX_VALUES:
        raise FeatureFileError(name, "too large")


def _bag(content: _Content, name: str) -> FeatureBag:
    values = _values(content.features, name)
    digest = hashlib.sha256(f"features {values.shape[0]}x{values.shape[1]}:".encode())
    digest.update(values.data)
    key = digest.hexdigest()[:32]
    unplaced = FeatureBag(values, None, (0, 0), 1, content.extractor, key, tiling=content.tiling)
    if content.coordinates is None or content.features.ndim == 1:  # One vector stands for a whole slide.
        return unplaced
    points = np.atleast_2d(content.coordinates.squeeze()).astype(float)
    if points.shape != (len(values), 2) or not (np.abs(points) < 2**31).all():
        raise FeatureFileError(name, "coordinates")
    step = tile_step(points, content.tile_size)
    places = grid_places(points, step)
    if places is None:
        return unplaced
    left, top = points.min(axis=0).tolist()
    return FeatureBag(values, places, (left, top), step, content.extractor, key, points, content.tiling)


def _values(features: np.ndarray, name: str) -> np.ndarray:
    if features.size == 0:
        raise FeatureFileError(name, "empty")
    if features.ndim == 3 and len(features) == 1:  # Saved with a batch dimension.
        features = features[0]
    if features.ndim not in (1, 2) or features.dtype.kind not in "iuf":
        raise FeatureFileError(name, "shape")
    with np.errstate(over="ignore"):
        values = np.ascontiguousarray(np.atleast_2d(features), np.float16)
    if not np.isfinite(values).all():
        raise FeatureFileError(name, "range" if np.isfinite(features).all() else "not finite")
    return values

"""Bags of features that CLAM, TRIDENT, STAMP or a script has saved. No code in a file is run."""

import hashlib
import math
import pickle
import re
import zipfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from raamil.errors import COPY_AGAIN, Refusal, naming
from raamil.images.lattice import grid_places, tile_step
from raamil.images.scans import positive

SUFFIXES = {".h5", ".hdf5", ".pt", ".pth", ".npy", ".npz"}
MAX_VALUES = 600_000_000
"""Tiles times width, for one file: over 200,000 tiles of the widest common encoder."""

_UNREADABLE = "is not a readable .h5, .pt, .npy or .npz file of features"
_CODE = ("holds Python objects or links to other files, which raamil does not follow", "Save the tensor alone.")
_TOO_LARGE = (f"is over the limit of {MAX_VALUES:,} values a file", "Extract fewer tiles.")
_NO_TABLE = ("does not hold a table of numbers with one row for each tile", "Save the features as tiles x width.")

_Arrays = tuple[np.ndarray, np.ndarray | None]
"""The features, and their coordinates."""


@dataclass(frozen=True, eq=False)
class FeatureBag:
    values: np.ndarray
    """(N, D) in float16."""
    corners: np.ndarray | None = None
    """(N, 2): each tile's x and y, in level-0 pixels, but in microns for STAMP 2."""
    places: np.ndarray | None = None
    """(N, 2): each tile's row and column on one grid. Without coordinates, neither is known."""
    step: float = 1
    """From one tile to the next, in the corners' unit."""
    extractor: str = ""
    """The encoder that the file names."""
    tiling: str = ""
    """The size and the scale of a tile in words, where the file states them."""

    @property
    def key(self) -> str:
        """A hash of the values alone. The hold-out record keeps it: never change it."""
        digest = hashlib.sha256(f"features {self.values.shape[0]}x{self.values.shape[1]}:".encode())
        digest.update(self.values.data)
        return digest.hexdigest()[:32]

    @property
    def blank(self) -> bool:
        return bool((self.values == self.values[0, 0]).all())


def read_features(source: Path | IO[bytes], name: str | None = None) -> FeatureBag:
    """Read any of the formats, told by content, or raise a ``FileError`` that calls it ``name``."""
    with (
        naming(name or source, _UNREADABLE),
        source.open("rb") if isinstance(source, Path) else nullcontext(source) as file,
    ):
        start = file.read(8)
        file.seek(0)
        if start == b"\x89HDF\r\n\x1a\n":
            return _read_hdf5(file)
        if start.startswith(b"\x93NUMPY"):
            return _bag(_read_numpy(file))
        if start.startswith(b"PK"):
            return _bag(*_read_archive(file))
        if start.startswith(b"\x80"):
            return _bag(*_read_torch(file))
        raise Refusal(_UNREADABLE, COPY_AGAIN)


def _read_hdf5(file: IO[bytes]) -> FeatureBag:
    import h5py

    def dataset(key: str) -> np.ndarray:
        is_link = not isinstance(root.get(key, getlink=True), h5py.HardLink)
        if is_link or root[key].is_virtual or root[key].external:
            raise Refusal(*_CODE)
        _check_declared(root[key].shape or (), root[key].dtype)
        return np.asarray(root[key][()])

    with h5py.File(file, "r") as root:
        names = list(root)  # Listing follows no link.
        features, coordinates = _arrays(names, dataset)
        if "augmented" in names:  # STAMP 1 appends augmented copies of the tiles.
            original = ~dataset("augmented").astype(bool)
            features = features[original]
            if coordinates is not None and len(coordinates) == len(original):
                coordinates = coordinates[original]
        stated = {**({} if coordinates is None else root["coords"].attrs), **root.attrs}
        extractor = root.attrs.get("extractor", root[_features_name(names)].attrs.get("encoder", ""))
    extractor = extractor.decode() if isinstance(extractor, bytes) else str(extractor)
    extractor = re.sub(r"-[0-9a-f]{8}$", "", extractor)  # STAMP appends a hash of its own code.
    tile_size = stated.get("tile_size_um", stated.get("patch_size_level0"))
    bag = _bag(features, coordinates, float(tile_size) if tile_size else None)
    return replace(bag, extractor=extractor, tiling=_tiling(stated))


def _tiling(stated: Mapping[str, Any]) -> str:
    """As STAMP and TRIDENT state it. The step in the scanner's own pixels may differ freely."""
    if microns := positive(stated.get("tile_size_um")):
        return f"{microns:.0f} microns"
    power = positive(stated.get("target_magnification"))
    pixels = positive(stated.get("patch_size"))
    if power and pixels:
        return f"{pixels:.0f} px at {power:g}x"
    return f"{power:g}x" if power else ""


def _read_numpy(file: IO[bytes]) -> np.ndarray:
    npy = np.lib.format
    is_first_format = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if is_first_format else npy.read_array_header_2_0)(file)
    if dtype.hasobject:
        raise Refusal(*_CODE)
    _check_declared(shape, dtype)
    file.seek(0)
    return np.load(file, allow_pickle=False)


def _read_archive(file: IO[bytes]) -> _Arrays:
    """NumPy's or torch's."""
    with zipfile.ZipFile(file) as archive:
        parts = archive.namelist()
        if parts == ["arr_0.npy"]:
            return _read_numpy(archive.open("arr_0.npy")), None
        if all(part.endswith(".npy") for part in parts):
            names = [part.removesuffix(".npy") for part in parts]
            return _arrays(names, lambda name: _read_numpy(archive.open(f"{name}.npy")))
        if sum(part.file_size for part in archive.infolist()) > 4 * MAX_VALUES:
            raise Refusal(*_TOO_LARGE)
    file.seek(0)
    return _read_torch(file)


def _read_torch(file: IO[bytes]) -> _Arrays:
    import torch

    def array(name: str) -> np.ndarray:
        tensor = tensors[name]
        if not isinstance(tensor, torch.Tensor):
            raise Refusal(*_NO_TABLE)
        if tensor.numel() > MAX_VALUES:
            raise Refusal(*_TOO_LARGE)
        return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)

    try:
        saved = torch.load(file, "cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise Refusal(*_CODE) from None
    tensors = saved if isinstance(saved, dict) else {"features": saved}
    return _arrays(list(tensors), array)


def _arrays(names: list[str], read: Callable[[str], np.ndarray]) -> _Arrays:
    return read(_features_name(names)), read("coords") if "coords" in names else None


def _features_name(names: Iterable[str]) -> str:
    for name in ("features", "feats"):
        if name in names:
            return name
    fix = "Give the folder of features, not that of patch coordinates."
    raise Refusal('holds no "features" or "feats"', fix)


def _check_declared(shape: tuple[int, ...], dtype: np.dtype) -> None:
    if dtype.kind not in "biuf":
        raise Refusal(*_NO_TABLE)
    if math.prod(shape) > MAX_VALUES:
        raise Refusal(*_TOO_LARGE)


def _bag(features: np.ndarray, coordinates: np.ndarray | None = None, tile_size: float | None = None) -> FeatureBag:
    values = _values(features)
    if coordinates is None or features.ndim == 1:  # One vector stands for a whole slide.
        return FeatureBag(values)
    corners = np.atleast_2d(coordinates.squeeze()).astype(float)
    if corners.shape != (len(values), 2) or not (np.abs(corners) < 2**31).all():
        raise Refusal("does not hold one finite x and y for each row of features", "Save its coordinates again.")
    step = tile_step(corners, tile_size)
    places = grid_places(corners, step)
    return FeatureBag(values) if places is None else FeatureBag(values, corners, places, step)


def _values(features: np.ndarray) -> np.ndarray:
    if features.size == 0:
        raise Refusal("holds the features of no tile, as when no tissue was found", "Remove it, or extract it again.")
    if features.ndim == 3 and len(features) == 1:  # Saved with a batch dimension.
        features = features[0]
    if features.ndim not in (1, 2) or features.dtype.kind not in "iuf":
        raise Refusal(*_NO_TABLE)
    with np.errstate(over="ignore"):
        values = np.ascontiguousarray(np.atleast_2d(features), np.float16)
    if np.isfinite(values).all():
        return values
    if not np.isfinite(features).all():
        raise Refusal("holds NaN or infinite features", "Extract it again, or remove it.")
    fix = "If some columns are coordinates, save those apart. Otherwise scale all files' features down alike."
    raise Refusal("holds features beyond 65,504, which float16 cannot hold", fix)

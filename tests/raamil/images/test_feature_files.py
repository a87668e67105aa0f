import io
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

from raamil.errors import FileError
from raamil.images.feature_files import read_features

PLACES = np.array([[0, 1], [0, 2], [1, 0], [1, 1], [3, 2], [1, 2]])
XY = PLACES[:, ::-1]
VALUES = np.random.default_rng(0).normal(size=(6, 8)).astype(np.float32)


def hdf5(path, attributes=None, **datasets):
    with h5py.File(path, "w") as file:
        for name, values in datasets.items():
            file[name] = values
        for owner, pairs in (attributes or {}).items():
            file[owner].attrs.update(pairs)
    return path


def saved(path, content):
    np.save(path, content) if path.suffix == ".npy" else torch.save(content, path)
    return path


TRIDENT = {"coords": {"patch_size_level0": 512}, "features": {"encoder": "uni_v1"}}
STAMP_2 = {"/": {"unit": "um", "tile_size_um": 112.3, "extractor": "uni-0123abcd"}}
AUGMENTED = {"feats": np.tile(VALUES, (2, 1)), "augmented": np.repeat([False, True], 6)}


@pytest.mark.parametrize(
    ("attributes", "datasets", "origin", "step", "extractor"),
    [
        (None, {"features": VALUES, "coords": XY * 256 + [1003, 77]}, (1003, 77), 256, ""),
        (TRIDENT, {"features": VALUES, "coords": XY * 512}, (0, 0), 512, "uni_v1"),
        (TRIDENT, {"features": VALUES, "coords": XY * 384}, (0, 0), 384, "uni_v1"),
        (STAMP_2, {"feats": VALUES.astype("f2"), "coords": (XY * 112.3).astype("f4")}, (0, 0), 112.3, "uni"),
        ({"/": {"extractor": "ctranspath"}}, AUGMENTED | {"coords": XY * 224}, (0, 0), 224, "ctranspath"),
    ],
    ids=["CLAM", "TRIDENT", "TRIDENT with overlap", "STAMP 2", "STAMP 1"],
)
def test_each_tools_file_gives_the_same_bag(tmp_path, attributes, datasets, origin, step, extractor):
    bag = read_features(io.BytesIO(hdf5(tmp_path / "a.h5", attributes, **datasets).read_bytes()), "upload")
    np.testing.assert_array_equal(bag.values, VALUES.astype(np.float16), strict=True)
    np.testing.assert_array_equal(bag.places, PLACES)
    assert (tuple(bag.corners.min(axis=0)), bag.step, bag.extractor) == (origin, pytest.approx(step), extractor)
    assert bag.key == read_features(saved(tmp_path / "a.pt", torch.tensor(VALUES))).key
    assert bag.key == "5644dc51ad2a3795b0b53de7a5245299"  # The hold-out record keeps it.


@pytest.mark.parametrize(
    ("name", "content", "count"),
    [
        ("a.npy", np.asfortranarray(VALUES.astype(">f8")), 6),
        ("a.npy", VALUES[0], 1),
        ("a.pt", torch.tensor(VALUES[None], requires_grad=True), 6),
        ("a.pt", {"features": torch.tensor(VALUES), "coords": torch.zeros(6, 2)}, 6),
    ],
)
def test_plain_bags_have_no_places(tmp_path, name, content, count):
    bag = read_features(saved(tmp_path / name, content))
    np.testing.assert_array_equal(bag.values, VALUES[:count].astype(np.float16))
    assert bag.places is None


@pytest.mark.parametrize("seed", range(10))
def test_clams_separate_lattices_keep_their_neighbours_and_every_tile(tmp_path, seed):
    rng = np.random.default_rng(seed)
    square = np.argwhere(np.ones((5, 5)))
    pieces = [square * 256 + [1600 * piece, 0] + rng.integers(0, 256, 2) for piece in range(3)]
    overlapping = pieces[0][:4] + 30
    points = np.concatenate([*pieces, overlapping])
    bag = read_features(hdf5(tmp_path / "a.h5", features=np.ones((79, 2)), coords=points))
    assert (bag.step, len(np.unique(bag.places, axis=0)), bag.places.min()) == (256, 79, 0)
    for places in bag.places[:75].reshape(3, 25, 2):
        np.testing.assert_array_equal(places - places[0], square[:, ::-1])
    assert np.abs(bag.places[:, ::-1] * 256 + points.min(axis=0) - points)[:75].max() <= 128
    np.testing.assert_array_equal(bag.corners, points)


class RunsCode:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def declared_huge(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("features", (10**8, 1024), "f4", chunks=(16, 1024))
    return path


def virtual(path):
    layout = h5py.VirtualLayout((6, 8), "f4")
    layout[:] = h5py.VirtualSource(hdf5(path.with_name("other.h5"), features=VALUES), "features", (6, 8))
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("features", layout)
    return path


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-60])
    return path


FAULTS = [
    ("NaN or infinite", lambda at: saved(at / "bad.npy", np.where(VALUES > 1, np.nan, VALUES))),
    ("NaN or infinite", lambda at: saved(at / "bad.pt", torch.full((2, 2), torch.inf, dtype=torch.bfloat16))),
    ("beyond 65,504", lambda at: saved(at / "bad.npy", VALUES * 1e6)),
    ("holds no .features", lambda at: hdf5(at / "bad.h5", coords=XY)),
    ("of no tile", lambda at: hdf5(at / "bad.h5", features=np.empty((0, 8)), coords=np.empty((0, 2)))),
    ("table of numbers", lambda at: saved(at / "bad.npy", np.ones((2, 3, 4)))),
    ("table of numbers", lambda at: hdf5(at / "bad.h5", features=["text"])),
    ("table of numbers", lambda at: saved(at / "bad.pt", [1, 2])),
    ("finite x and y", lambda at: hdf5(at / "bad.h5", features=VALUES, coords=XY[:3])),
    ("finite x and y", lambda at: hdf5(at / "bad.h5", features=VALUES, coords=XY * np.nan)),
    ("objects or links", lambda at: saved(at / "bad.pt", RunsCode(at / "ran"))),
    ("objects or links", lambda at: saved(at / "bad.npy", np.array([RunsCode(at / "ran")]))),
    ("objects or links", lambda at: hdf5(at / "bad.h5", features=h5py.ExternalLink("other.h5", "features"))),
    ("objects or links", lambda at: virtual(at / "bad.h5")),
    ("over the limit", lambda at: declared_huge(at / "bad.h5")),
    ("over the limit", lambda at: saved(at / "bad.pt", torch.zeros(1).expand(10**8, 1024))),
    ("not a readable", lambda at: cut_short(hdf5(at / "bad.h5", features=VALUES))),
    ("not a readable", lambda at: cut_short(saved(at / "bad.pt", torch.tensor(VALUES)))),
    ("not a readable", lambda at: cut_short(saved(at / "bad.npy", VALUES))),
    ("not a readable", lambda at: at / "bad.h5"),
]


@pytest.mark.parametrize(("cause", "make"), FAULTS, ids=[cause for cause, _ in FAULTS])
def test_a_bad_file_is_named_with_its_kind_of_fault(tmp_path, cause, make):
    path = make(tmp_path)
    with pytest.raises(FileError, match=cause) as raised:
        read_features(path)
    assert str(raised.value) == f"{path} {raised.value.cause}. {raised.value.fix}"
    assert not (tmp_path / "ran").exists()

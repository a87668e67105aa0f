"""What ``check`` shows of slides, and faulty slides and feature files that stop a run before any training."""

import numpy as np
import pytest
from PIL import Image

from raamil import InputError
from raamil.features.pretrained import load_encoder
from raamil.features.tokeniser import Tokeniser
from raamil.features.view import View
from search import Workspace
from tests.processes import run
from tests.slides import scan, write_slide
from tests.stores import Store

OUTLINE = (0, 140, 60)


def slide_cohort(folder, count):
    for number in range(count):
        section = scan(256, 0.5, [(10, 10, 120, 180)], seed=number)
        write_slide(folder / "AB"[number % 2] / f"P{number:02}.tif", section, 0.5)
    return folder


def outlined_tiles(path, side):
    """Those whose four edges are drawn."""
    line = (np.asarray(Image.open(path)) == OUTLINE).all(axis=2)
    half = side // 2
    return {
        (top // side, left // side)
        for top in range(0, len(line) - side, side)
        for left in range(0, len(line) - side, side)
        if line[[top, top + side], left + half].all() and line[top + half, [left, left + side]].all()
    }


@pytest.mark.parametrize(("max_tiles", "count"), [(None, 24), (4, 4)])
def test_an_overview_outlines_the_tiles_that_a_study_encodes_and_joins_no_bag(tmp_path, tiny, max_tiles, count):
    data = slide_cohort(tmp_path / "data", 2)
    options = {"tile": 32, "mpp": 1.0, "max_tiles": max_tiles}
    audit = Workspace(tmp_path).check(data, overviews=data / "A/drawn", **options)
    assert f"2, with {count} to {count} tiles a slide" in audit.summary

    cutter = Tokeniser(load_encoder(tiny), View(side=1, **options)).cutter
    ((_, opened),) = cutter.slide(data / "A/P00.tif", max_tiles)
    with opened() as tiles:
        assert outlined_tiles(data / "A/drawn/P00-1-P00.png", 64) == set(map(tuple, tiles.cells.tolist()))
    assert Workspace(tmp_path).check(data).patients.equals(audit.patients)
    with pytest.raises(InputError, match="--overviews .*P00.tif cannot be made"):
        Workspace(tmp_path).check(data, overviews=data / "A/P00.tif")


def stored_files(folder):
    return {path: path.read_bytes() for name in ("mlruns", "cache") for path in folder.glob(f"{name}/**/*.*")}


def refused_and_then_resumed(folder, words, spoil):
    """What a study says of the files that ``spoil`` ruins, once it is seen to have lost nothing by them."""
    words = ["run", *words, "--study", "cohort", "--workers", 1, "--max-epochs", 1]
    cache = {"RAAMIL_CACHE": str(folder / "cache")}
    run(folder, *words, "--trials", 1, **cache)
    stored = stored_files(folder)
    sound = {path: path.read_bytes() for path in folder.glob("data/*/*")}
    spoil()
    refusal = run(folder, *words, "--trials", 2, code=2, **cache).err
    assert stored.items() <= stored_files(folder).items()
    assert len(Store(folder).optuna_trials()) == len(Store(folder).runs("trial")) == 1

    for path, content in sound.items():
        path.write_bytes(content)
    run(folder, *words, "--trials", 2, **cache)
    assert [trial.state.name for trial in Store(folder).optuna_trials()] == ["COMPLETE"] * 2
    return refusal


def test_a_truncated_slide_and_an_empty_one_are_named_before_any_training(tmp_path, tiny):
    data = slide_cohort(tmp_path / "data", 12)

    def spoil():
        content = (data / "A/P00.tif").read_bytes()
        (data / "A/P00.tif").write_bytes(content[: len(content) - 300])
        write_slide(data / "B/P01.tif", scan(256, 0.5), 0.5)

    refusal = refused_and_then_resumed(tmp_path, ["--data", "data", "--encoder", tiny, "--mpp", 2], spoil)
    assert "P00.tif is truncated" in refusal
    assert "P01.tif shows no tissue" in refusal


def test_features_with_nan_are_named_before_any_training(tmp_path):
    for number in range(12):
        folder = tmp_path / "data" / "AB"[number % 2]
        folder.mkdir(parents=True, exist_ok=True)
        np.save(folder / f"P{number:02}.npy", np.random.default_rng(number).normal(size=(5, 8)))
    refusal = refused_and_then_resumed(
        tmp_path, ["--features", "data"], lambda: np.save(tmp_path / "data/A/P00.npy", [[1.0, np.nan] * 4])
    )
    assert "P00.npy holds NaN" in refusal

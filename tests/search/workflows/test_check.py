"""What ``check`` shows of slides, and faulty slides and feature files that stop a run before any training."""

import errno
import json

import numpy as np
import pytest
from PIL import Image

from raamil import InputError
from raamil.errors import MachineError
from raamil.features.pretrained import load_encoder
from raamil.features.tokeniser import Tokeniser
from raamil.features.view import View
from raamil.sources.kinds import source_at
from search import Workspace
from tests.cohorts import add_patients, feature_cohort, write_table
from tests.processes import run
from tests.slides import scan, write_slide

OUTLINE = (0, 140, 60)


def two_slides(folder):
    for number in range(2):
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
    data = two_slides(tmp_path / "data")
    options = {"tile": 32, "mpp": 1.0, "max_tiles": max_tiles}
    audit = Workspace(tmp_path).check(data, overviews=data / "A/drawn", **options)
    assert f"2, with {count} to {count} tiles a slide" in audit.summary

    tokeniser = Tokeniser(load_encoder(tiny), View(tile_tokens=1, **options))
    (piece,) = tokeniser.pieces(source_at(data / "A/P00.tif"), max_tiles)
    with piece.opened() as tiles:
        assert outlined_tiles(data / "A/drawn/P00-1-P00.png", 64) == set(map(tuple, tiles.cells.tolist()))
    assert Workspace(tmp_path).check(data).patients.equals(audit.patients)
    with pytest.raises(InputError, match=r"--overviews .*P00.tif/.* cannot be written"):
        Workspace(tmp_path).check(data, overviews=data / "A/P00.tif")


def test_a_wrong_label_column_with_a_thousand_values_gives_a_short_summary(tmp_path):
    data = add_patients(tmp_path / "data", range(1000), images=1)
    write_table(data / "labels.csv", ["id", "label"], [(f"pat{number:03d}", number) for number in range(1000)])
    summary = Workspace(tmp_path).check(data).summary
    assert "1000 classes are too many" in summary
    assert len(summary.splitlines()) < 130


def test_json_gives_each_patients_place_and_the_names_of_the_stated_encoding(tmp_path):
    table = add_patients(tmp_path / "data", range(12), ["Łagodny", "Złośliwy"]) / "labels.csv"
    table.write_bytes(table.read_text("utf-8").encode("iso8859-2"))
    report = json.loads(run(tmp_path, "check", "--data", "data", "--encoding", "iso8859-2", "--json").out)
    assert not any("--encoding" in warning for warning in report["warnings"])
    places = {(row["label"], row["split"], row["fold"]) for row in report["patients"]}
    expected = [("holdout", None), *(("development", fold) for fold in range(5))]
    assert places == {(label, *place) for label in ("Łagodny", "Złośliwy") for place in expected}


def stored_files(folder):
    paths = (path for name in ("mlruns", "cache") for path in folder.glob(f"{name}/**/*.*"))
    return {path: path.read_bytes() for path in paths if path.is_file()}


def test_a_truncated_slide_and_an_empty_one_are_named_and_the_study_loses_nothing(copied):
    folder, cache = copied.folder, {"RAAMIL_CACHE": str(copied.folder / "cache")}
    words = ["run", "--study", "cohort", "--data", "cohort"]
    stored = stored_files(folder)
    cut = write_slide(folder / "cohort/images/pat000/cut.svs", scan(256, 0.5, [(10, 10, 120, 180)]), 0.5)
    cut.write_bytes(cut.read_bytes()[:-300])
    empty = write_slide(folder / "cohort/images/pat001/empty.tif", scan(256, 0.5), 0.5)

    refusal = run(folder, *words, "--trials", 11, code=2, **cache).err
    assert "cut.svs is truncated" in refusal
    assert "empty.tif shows no tissue" in refusal
    assert stored.items() <= stored_files(folder).items()
    cut.unlink()
    empty.unlink()
    run(folder, *words, **cache)
    assert len(copied.optuna_trials()) == len(copied.runs("trial")) == 10


def test_features_with_nan_are_named_before_anything_is_stored(tmp_path):
    for number in range(12):
        folder = tmp_path / "data" / "AB"[number % 2]
        folder.mkdir(parents=True, exist_ok=True)
        np.save(folder / f"P{number:02}.npy", np.random.default_rng(number).normal(size=(5, 8)))
    np.save(tmp_path / "data/A/P00.npy", [[1.0, np.nan] * 4])
    assert "P00.npy holds NaN" in run(tmp_path, "run", "--features", "data", code=2).err
    assert not list(tmp_path.glob("*.db"))


def test_check_shows_the_split_that_folds_by_would_give(tmp_path):
    data = add_patients(tmp_path / "data", range(48), ("A", "B"), images=1)
    blocks = {f"pat{number:03d}": number // 4 for number in range(48)}
    rows = [(name, "AB"[number % 2], block) for number, (name, block) in enumerate(blocks.items())]
    write_table(data / "labels.csv", ["patient_id", "label", "block"], rows)

    def most_places_of_a_block(**options):
        patients = Workspace(tmp_path).check(data, **options).patients
        return patients.groupby(patients.patient_id.map(blocks)).fold.nunique(dropna=False).max()

    assert most_places_of_a_block() > 1
    assert most_places_of_a_block(folds_by="block") == 1


def test_check_opens_with_how_it_read_the_cohort(tmp_path):
    data = add_patients(tmp_path / "data", range(4), "AB")
    assert Workspace(tmp_path).check(data).summary.splitlines()[:3] == [
        f"Files: 8 images, in {data}.",
        'Patients: 4, told apart by the column "patient_id" of labels.csv.',
        'Diagnoses: A, B, from the column "label" of labels.csv.',
    ]


def test_a_study_remembers_the_labels_that_it_was_told_to_keep(tmp_path):
    feature_cohort(tmp_path / "data", [f"P{number}" for number in range(21)], label=["1", "2", "99"] * 7)
    options = ("--trials", 1, "--max-epochs", 1, "--workers", 1)
    run(tmp_path, "run", "--features", "data", "--keep-labels", 99, *options)
    again = run(tmp_path, "run", "--study", "data")
    assert "no diagnosis" not in again.err
    assert ",99," in run(tmp_path, "predict", "models:/raamil-data@champion", "data").out


def test_a_disk_without_locks_is_named_as_the_cause(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.lockf", refuse)
    data = feature_cohort(tmp_path / "data", [f"P{number}" for number in range(14)])
    with pytest.raises(MachineError, match=r"has no locks \(No locks available\).*local disk"):
        Workspace(tmp_path).run(features=data, trials=1)

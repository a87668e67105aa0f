import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image

from raamil.cohort.audit import audit
from raamil.cohort.patients import Source
from search.study.differences import data_differences
from search.study.former_bags import as_stored
from search.study.plan import Member, Plan
from tests.cohorts import add_patients, picture, read_table, save, write_table
from tests.processes import run
from tests.stores import unpack


def as_preview(path):
    """Replace a PNG with a TIFF of which the first release read only the preview, which has the PNG's pixels."""
    with tifffile.TiffWriter(path.with_suffix(".tif")) as tiff:
        tiff.write(np.asarray(Image.open(path)), photometric="rgb", subfiletype=1, subifds=1)
        tiff.write(np.asarray(picture(list(str(path).encode()), size=(64, 64))), photometric="rgb")
    path.unlink()


def test_a_released_study_resumes_and_evaluates_on_the_bags_that_it_had(tmp_path):
    store = unpack("format-1", tmp_path)
    shutil.rmtree(tmp_path / "cache")
    splits = read_table(next(tmp_path.glob("mlruns/**/splits.csv")))
    for side in ("holdout", "development"):
        name = next(row["patient_id"] for row in splits if row["split"] == side)
        first, second = sorted(tmp_path.glob(f"cohort/images/{name}/*"))
        as_preview(first)
        second.rename(second.with_name("overlay.png"))

    warning = "4 files now read differently"
    assert warning in run(tmp_path, "evaluate", "--study", "cohort", "--again").err
    for then, now in zip(*(store.table(look, "predictions.csv") for look in store.runs("holdout")), strict=True):
        for column in (column for column in then if column.startswith("p_")):
            assert float(now[column]) == pytest.approx(float(then[column]), abs=1e-3)
    assert warning in run(tmp_path, "run", "--study", "cohort", "--trials", 11, "--workers", 1).err
    assert len(store.runs("trial")) == 11


def test_undiagnosed_patients_come_back_and_real_changes_still_differ(tmp_path):
    patients = audit(Source(add_patients(tmp_path, range(4), "AB"))).patients
    labels = {patient.id: patient.label for patient in patients} | {"pat003": "[Not Available]"}
    members = [Member(p.id, labels[p.id], p.site, 0, p.keys, p.marks) for p in patients]
    plan = Plan("a", "a", False, "AB", members, [], "", "", "", {}, 0, 0, True)
    write_table(tmp_path / "labels.csv", ["patient_id", "label"], labels.items())
    as_preview(tmp_path / "images/pat000/0.png")
    assert len(data_differences(plan, audit(Source(tmp_path)))) == 2
    assert data_differences(plan, as_stored(plan, audit(Source(tmp_path)))) == []

    save(picture(77), tmp_path / "images/pat000/added.png")
    save(picture(78), tmp_path / "images/pat001/0.png")
    differences = data_differences(plan, as_stored(plan, audit(Source(tmp_path))))
    assert differences == ["the data has other images: pat000, pat001"]

import shutil
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from PIL import Image

from raamil.cohort.audit import audit
from raamil.cohort.patients import Reading
from raamil.images.openslide_scans import OpenSlideScan
from raamil.images.slides import inspect_slide
from raamil.sources.picture import Picture
from search.study.differences import data_differences
from search.study.former_rules import as_stored
from search.study.plan import Enrolled, Plan
from tests.cohorts import add_patients, feature_cohort, picture, read_table, save, write_features, write_table
from tests.processes import run
from tests.slides import scan, write_dicom, write_ome, write_svs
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
    splits = store_splits(tmp_path).values()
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


def former_plan(patients, **changes):
    """A study of these patients as an earlier release made it. ``changes`` has other fields for some of them."""
    enrolled = [replace(Enrolled.of(p, 0, (), {}), token_keys=p.keys, **changes.get(p.id, {})) for p in patients]
    return Plan("a", "a", False, ["A", "B"], enrolled, [], "", "", "", {}, 0, 0, True, former_rules=True)


def reread(plan, folder, **reading):
    cohort, departures = as_stored(plan, audit(Reading(folder, **reading)), folder)
    return cohort.errors + data_differences(plan, cohort), " ".join(departures)


def test_undiagnosed_patients_come_back_and_real_changes_still_differ(tmp_path):
    patients = audit(Reading(add_patients(tmp_path, range(4), "AB"))).patients
    labels = {patient.id: patient.label for patient in patients} | {"pat003": "[Not Available]"}
    plan = former_plan(patients, pat003={"label": "[Not Available]"})
    write_table(tmp_path / "labels.csv", ["patient_id", "label"], labels.items())
    as_preview(tmp_path / "images/pat000/0.png")
    assert len(data_differences(plan, audit(Reading(tmp_path)))) == 2
    assert reread(plan, tmp_path)[0] == []

    save(picture(77), tmp_path / "images/pat000/added.png")
    save(picture(78), tmp_path / "images/pat001/0.png")
    write_table(tmp_path / "labels.csv", ["patient_id", "label"], (labels | {"pat002": "pending"}).items())
    gone, changed = reread(plan, tmp_path)[0]
    assert gone.endswith("withdrawn: pat002")
    assert changed == "the data has other images: pat000, pat001"


def test_photographs_and_a_class_that_were_left_out_stay_out(tmp_path):
    plan = former_plan(audit(Reading(add_patients(tmp_path, range(4), "AB"))).patients)
    save(picture(77), tmp_path / "images/pat000/seg_7.png")
    add_patients(tmp_path, [4], ["NAT"])
    differences, departures = reread(plan, tmp_path)
    assert differences == []
    assert "seg_7.png" in departures
    assert "NAT was taken for no diagnosis, and left out: pat004" in departures


def test_what_would_be_refused_today_does_not_stop_a_stored_study(tmp_path):
    feature_cohort(tmp_path, ["P0", "P1", "P2", "P3"], set=["A", "A", "B", "B"], donor=["D", "D", "E", "F"])
    write_features(tmp_path / "P3.h5", np.zeros((16, 16)))
    plan = former_plan(audit(Reading(tmp_path, features=True)).patients, P1={"fold": None})
    differences, departures = reread(plan, tmp_path, features=True)
    assert differences == []
    for text in ("P3.h5", 'the column "set"', "may be one person (P0 and P1)"):
        assert text in departures


def test_slides_are_read_as_they_were_and_files_that_were_passed_over_stay_out(tmp_path):
    sections = [scan(200, 0.5, [(10 + 20 * seed, 10, 100 + 20 * seed, 150)], seed=seed) for seed in range(4)]
    false_colour = write_dicom(tmp_path / "A/P0/a.dcm", sections[0], colours="RGB")
    once_a_field = write_ome(tmp_path / "B/P1/a.ome.tif", np.asarray, sections[1])
    write_svs(tmp_path / "B/P2/a.svs", sections[2])
    then = inspect_slide(false_colour, None, OpenSlideScan)
    keys = {"P0": then.key, "P1": Picture(once_a_field).described().key}
    plan = former_plan(audit(Reading(tmp_path)).patients)
    enrolled = [replace(p, keys=[keys[p.id]], token_keys=[keys[p.id]]) if p.id in keys else p for p in plan.patients]
    plan = replace(plan, patients=enrolled)
    write_dicom(tmp_path / "B/P2/second/IM0", sections[3])
    (tmp_path / "B/P2/third.xyz").write_bytes(bytes(9))

    differences, departures = reread(plan, tmp_path)
    assert differences == []
    assert all(text in departures for text in ("2 files now read differently", "IM0"))
    slide = as_stored(plan, audit(Reading(tmp_path)), tmp_path)[0].patients[0].sources[0]
    assert np.asarray(slide.picture((0, 0, *slide.size))).mean(axis=(0, 1)) == pytest.approx(then.colour, abs=1)


def test_a_missing_code_and_normal_tissue_stay_in_a_study_that_had_them(tmp_path):
    ids = [f"TCGA-AB-000{number}" for number in range(3)]
    feature_cohort(tmp_path, [f"{name}-01Z" for name in ids] + [f"{ids[0]}-02A"])
    write_table(tmp_path / "labels.csv", ["patient_id", "label"], zip(ids, ["1", "2", "99"], strict=True))
    reading = {"features": True, "id_pattern": r"TCGA-AB-\d+"}
    normal = tmp_path / f"{ids[0]}-02A.h5"
    plan = former_plan(audit(Reading(tmp_path, keep_labels=("99",), **reading)).patients)
    normal.rename(tmp_path / f"{ids[0]}-11A.h5")
    differences, departures = reread(replace(plan, classes=["1", "2", "99"]), tmp_path, **reading)
    assert differences == []
    assert "-11A.h5" in departures and f"no diagnosis are a class: {ids[2]}" in departures


def test_a_study_that_took_folds_for_classes_is_told_so(tmp_path):
    for number in range(4):
        save(picture(number), tmp_path / f"fold_{number // 2}/{'AB'[number % 2]}/P{number}_0.png")
    plan = former_plan(audit(Reading(tmp_path, id_pattern=r"P\d")).patients)
    _, departures = reread(replace(plan, classes=["fold_0", "fold_1"]), tmp_path, id_pattern=r"P\d")
    assert "the folders fold_0, fold_1. Today they would be A, B" in departures


def test_a_stored_studys_report_says_that_it_trained_on_stated_test_patients(tmp_path):
    store = unpack("format-2", tmp_path)
    rows = read_table(tmp_path / "cohort/labels.csv")
    tested = next(name for name, row in store_splits(tmp_path).items() if row["split"] == "development")
    table = [[*row.values(), int(row["patient_id"] == tested)] for row in rows]
    write_table(tmp_path / "cohort/labels.csv", [*rows[0], "is_test"], table)
    run(tmp_path, "report", "--study", "cohort", "--out", "report.html")
    assert f"this study trained on them: {tested}" in (tmp_path / "report.html").read_text()
    assert tested not in store.champion().description


def store_splits(folder):
    return {row["patient_id"]: row for row in read_table(next(folder.glob("mlruns/**/splits.csv")))}

import shutil
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from PIL import Image

from raamil.cohort.audit import audit
from raamil.cohort.patients import Reading
from raamil.outcomes.classes import Classes
from raamil.sources.former import _AsOpenSlideReads
from raamil.sources.picture import Picture
from search import InputError, Workspace
from search.study.plan import Enrolled, Plan
from search.study.stored_cohort import found_by_hashes, stamp_of
from search.workflows.resumed_study import data_differences
from tests.cohorts import (
    TWO_CLASSES,
    add_patients,
    feature_cohort,
    picture,
    read_table,
    save,
    tokens,
    write_features,
    write_table,
)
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

    warning = "An earlier release made this study"
    assert warning in run(tmp_path, "evaluate", "--study", "cohort", "--again").out
    for then, now in zip(*(store.table(look, "predictions.csv") for look in store.runs("holdout")), strict=True):
        for column in (column for column in then if column.startswith("p_")):
            assert float(now[column]) == pytest.approx(float(then[column]), abs=1e-3)
    assert warning in run(tmp_path, "run", "--study", "cohort", "--trials", 11, "--workers", 1).out
    assert len(store.runs("trial")) == 11


def former_plan(patients, **changes):
    """A study of these patients as an earlier release made it. ``changes`` has other fields for some of them."""
    enrolled = [replace(Enrolled.of(p, 0, (), {}), token_keys=p.keys, **changes.get(p.id, {})) for p in patients]
    return Plan("a", "a", False, TWO_CLASSES, enrolled, [], "", "", "", {})


def reread(plan, folder, **reading):
    reading = Reading(folder, **reading)
    cohort = found_by_hashes(plan, audit(reading).manifest, reading)
    return cohort.errors + data_differences(plan, cohort), " ".join(cohort.warnings)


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
    assert changed == "the data has other images: pat001"
    assert "added.png" in reread(plan, tmp_path)[1]
    save(picture(79), tmp_path / "images/pat004/0.png")
    write_table(tmp_path / "labels.csv", ["patient_id", "label"], (labels | {"pat004": "A"}).items())
    assert reread(plan, tmp_path)[0][0] == "the data has new patients: pat004"


def test_photographs_and_a_class_that_were_left_out_stay_out(tmp_path):
    plan = former_plan(audit(Reading(add_patients(tmp_path, range(4), "AB"))).patients)
    save(picture(77), tmp_path / "images/pat000/seg_7.png")
    add_patients(tmp_path, [4], ["NAT"])
    differences, departures = reread(plan, tmp_path)
    assert differences == []
    assert "seg_7.png" in departures


def test_what_would_be_refused_today_does_not_stop_a_stored_study(tmp_path):
    feature_cohort(tmp_path, ["P0", "P1", "P2", "P3"], set=["A", "A", "B", "B"], donor=["D", "D", "E", "F"])
    write_features(tmp_path / "P3.h5", np.zeros((16, 16)))
    plan = former_plan(audit(Reading(tmp_path, features=True)).patients, P1={"fold": None})
    assert reread(plan, tmp_path, features=True)[0] == []


def test_slides_are_read_as_they_were_and_files_that_were_passed_over_stay_out(tmp_path):
    sections = [scan(200, 0.5, [(10 + 20 * seed, 10, 100 + 20 * seed, 150)], seed=seed) for seed in range(4)]
    false_colour = write_dicom(tmp_path / "A/P0/a.dcm", sections[0], colours="RGB")
    once_a_field = write_ome(tmp_path / "B/P1/a.ome.tif", np.asarray, sections[1])
    write_svs(tmp_path / "B/P2/a.svs", sections[2])
    then = _AsOpenSlideReads(false_colour).described()
    keys = {"P0": then.key, "P1": Picture(once_a_field).described().key}
    plan = former_plan(audit(Reading(tmp_path)).patients)
    enrolled = [replace(p, keys=[keys[p.id]], token_keys=[keys[p.id]]) if p.id in keys else p for p in plan.patients]
    plan = replace(plan, patients=enrolled)
    write_dicom(tmp_path / "B/P2/second/IM0", sections[3])
    (tmp_path / "B/P2/third.xyz").write_bytes(bytes(9))

    differences, departures = reread(plan, tmp_path)
    assert differences == []
    assert "IM0" in departures
    slide = found_by_hashes(plan, audit(Reading(tmp_path)).manifest, Reading(tmp_path)).patients[0].sources[0]
    assert np.asarray(slide.picture((0, 0, *slide.size))).mean(axis=(0, 1)) == pytest.approx(then.colour, abs=1)


def test_a_missing_code_and_normal_tissue_stay_in_a_study_that_had_them(tmp_path):
    ids = [f"TCGA-AB-000{number}" for number in range(3)]
    feature_cohort(tmp_path, [f"{name}-01Z" for name in ids] + [f"{ids[0]}-02A"])
    write_table(tmp_path / "labels.csv", ["patient_id", "label"], zip(ids, ["1", "2", "99"], strict=True))
    reading = {"features": True, "id_pattern": r"TCGA-AB-\d+"}
    normal = tmp_path / f"{ids[0]}-02A.h5"
    plan = former_plan(audit(Reading(tmp_path, keep_labels=("99",), **reading)).patients)
    normal.rename(tmp_path / f"{ids[0]}-11A.h5")
    assert reread(replace(plan, outcome=Classes(["1", "2", "99"])), tmp_path, **reading)[0] == []


def test_departures_that_a_study_has_stored_are_still_shown(tmp_path):
    store = unpack("format-2", tmp_path)
    (study,) = store.runs("study")
    run(tmp_path, "list")  # It follows the move of the folder.
    store.client.log_text(study.info.run_id, '{"format": 1, "notes": ["It trained on pat007."]}', "departures/a.json")
    store.client.set_tag(study.info.run_id, "raamil.departures", "departures/a.json")
    run(tmp_path, "report", "--study", "cohort", "--out", "report.html")
    assert "It trained on pat007." in (tmp_path / "report.html").read_text()
    assert "pat007" not in store.champion().description


@pytest.fixture(scope="session")
def of_two_folders(shared):
    def build(folder):
        for seed, name in enumerate(("home", "second")):
            ids = [f"{name}{number}" for number in range(10)]
            feature_cohort(folder / name, ids, seed, name=["Xyzzy"] * 10, sex=list("FFMMF") * 2, arm=list("aabbb") * 2)
        flags = {"subgroups": ["sex"], "trials": 1, "max_epochs": 1, "workers": 1}
        Workspace(folder).run(features=[folder / "home", folder / "second"], **flags)

    return shared("two folders", build)


@pytest.fixture
def study(of_two_folders, tmp_path):
    return Workspace(shutil.copytree(of_two_folders, tmp_path / "moved")).study("home-and-second")


def stored_manifest(study):
    return next(study.workspace.folder.glob("mlruns/**/manifest.csv"))


def test_the_stored_manifest_has_only_the_columns_that_the_study_uses(study):
    assert list(read_table(stored_manifest(study))[0])[8:] == ["folder", "sex", "hash"]


def test_the_stored_manifest_gives_the_studys_split_again(study, tmp_path):
    patients = Workspace(tmp_path).check(manifest=stored_manifest(study), split_seed=5).patients
    splits = store_splits(study.workspace.folder)
    assert dict(zip(patients.patient_id, patients.split, strict=True)) == {n: row["split"] for n, row in splits.items()}


def test_no_reader_runs_while_the_cohort_is_unchanged(study, monkeypatch):
    monkeypatch.delattr("raamil.cohort.audit.list_cohort")
    study.workspace.run(study=study.name)
    assert len(study.evaluate().predictions) == 4


def test_a_subgroup_can_be_added_from_a_column_that_was_not_stored(study):
    assert "By arm" in study.workspace.run(study=study.name, subgroups=["arm"], workers=1).report().read_text()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda home: write_features(home / "home3.h5", tokens(77)), "other images: home3"),
        (lambda home: (home / "home3.h5").unlink(), "home3"),
        (lambda home: feature_cohort(home, [f"home{number}" for number in range(11)]), "new patients: home10"),
    ],
)
def test_a_changed_cohort_is_noticed(study, change, cause):
    change(study.workspace.folder / "home")
    with pytest.raises(InputError, match=cause):
        study.workspace.run(study=study.name, trials=2)


def test_choosing_another_table_of_the_folder_changes_the_stamp(tmp_path):
    feature_cohort(tmp_path, ["P0", "P1"])
    other = write_table(tmp_path / "second reader.csv", ["patient_id", "label"], [("P0", "B"), ("P1", "B")])
    tables = (None, other, tmp_path / "labels.csv")
    assert len({stamp_of(Reading(tmp_path, table, features=True)) for table in tables}) == 3


def store_splits(folder):
    return {row["patient_id"]: row for row in read_table(next(folder.glob("mlruns/**/splits.csv")))}

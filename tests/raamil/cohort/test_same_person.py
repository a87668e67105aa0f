import re

import pytest
from PIL import Image, ImageOps

from raamil.cohort.audit import audit
from raamil.cohort.demo import demo_cohort
from raamil.cohort.patients import Source
from raamil.cohort.split import draw_split
from tests.cohorts import add_patients, picture, save

FIELD = picture(1000).resize((160, 120), Image.Resampling.BICUBIC)


def test_a_near_copy_under_another_patient_is_named_and_never_crosses_the_split(tmp_path):
    images = add_patients(tmp_path, range(24), "AB") / "images"
    save(FIELD, images / "pat003/field.png")
    save(FIELD.reduce(2).rotate(90, expand=True), images / "pat010/copy.jpg", quality=70)
    save(ImageOps.mirror(Image.open(images / "pat010/0.png")), images / "pat017/mirrored.png")

    cohort = audit(Source(tmp_path))
    assert cohort.errors == []
    assert cohort.linked == (("pat003", "pat010", "pat017"),)
    (warning,) = [warning for warning in cohort.warnings if "Near-copies" in warning]
    assert f'{images}/pat003/field.png (patient "pat003"), {images}/pat010/copy.jpg (patient "pat010")' in warning
    assert 'mirrored.png (patient "pat017")' in warning
    for seed in range(10):
        places = draw_split(cohort, seed).places
        assert places["pat003"] == places["pat010"] == places["pat017"]

    parted = draw_split(cohort, 0, {"pat003": None, "pat010": 2})
    assert (parted.places["pat003"], parted.places["pat010"], parted.places["pat017"]) == (None, 2, 2)
    assert "pat003 and pat010 and pat017 share a near-copy" in parted.warnings[-1]


def test_a_cohort_that_is_there_twice_gets_one_warning_and_a_full_hold_out(tmp_path):
    for number in range(30):
        save(picture(number), tmp_path / "AB"[number % 2] / f"first{number:02d}" / "0.png")
        save(ImageOps.flip(picture(number)), tmp_path / "AB"[number % 2] / f"again{number:02d}" / "0.png")
    cohort = audit(Source(tmp_path))
    (warning,) = [warning for warning in cohort.warnings if "Near-copies" in warning]
    assert warning.endswith("And 20 more.")
    places = draw_split(cohort, 0).places
    assert all(places[f"first{number:02d}"] == places[f"again{number:02d}"] for number in range(30))
    assert list(places.values()).count(None) == 12


def test_a_picture_that_everyone_has_links_nobody(tmp_path):
    images = add_patients(tmp_path, range(14), "AB") / "images"
    for number in range(14):
        save(FIELD, images / f"pat{number:03d}" / "calibration.jpg", quality=70 + number)
    cohort = audit(Source(tmp_path))
    assert (cohort.linked, draw_split(cohort, 0).errors) == ((), ())
    assert "Many patients have nearly the same picture" in cohort.warnings[0]


def test_one_patients_own_near_copies_and_unrelated_pictures_raise_no_doubt(tmp_path):
    images = add_patients(tmp_path, range(150), "AB") / "images"
    save(FIELD, images / "pat000/field.png")
    save(FIELD, images / "pat000/field.jpg")
    cohort = audit(Source(tmp_path))
    assert (cohort.linked, cohort.errors) == ((), [])
    assert not any("field.jpg" in warning for warning in cohort.warnings)


def test_the_demo_cohort_has_no_near_copy():
    cohort = audit(Source(demo_cohort()))
    assert all(image.likeness for patient in cohort.patients for image in patient.images)
    assert not any("same picture" in warning for warning in cohort.warnings)
    assert cohort.linked == ()


@pytest.mark.parametrize("slide", ["TCGA-A1-{:04d}-0{}Z-00-DX1", "case{}_slide{}"])
def test_two_slide_folders_of_one_person_are_warned_of_with_a_pattern_that_joins_them(tmp_path, slide):
    for person in range(12):
        for sample in (1, 2):
            save(picture([person, sample]), tmp_path / "AB"[person % 2] / slide.format(person, sample) / "0.png")
    (warning,) = [warning for warning in audit(Source(tmp_path)).warnings if "--id-pattern" in warning]
    joined = audit(Source(tmp_path, id_pattern=re.search("--id-pattern '(.+?)'", warning)[1]))
    assert [len(patient.images) for patient in joined.patients] == [2] * 12


def test_barcodes_that_differ_only_at_the_end_are_different_people(tmp_path):
    for number in range(3):
        save(picture(number), tmp_path / "A" / f"TCGA-S3-AA1{number}" / "0.png")
    assert audit(Source(tmp_path)).warnings == ()

import re
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageOps

from raamil.cohort.audit import audit
from raamil.cohort.patients import Reading
from raamil.images.likeness import likeness_of_features, near_copies
from raamil.split import Earlier, draw_split
from raamil.synthetic.demo import demo_cohort
from tests.cohorts import add_patients, feature_cohort, picture, save, tokens, write_features, write_table

FIELD = picture(1000).resize((160, 120), Image.Resampling.BICUBIC)


def test_a_near_copy_under_another_patient_is_named_and_never_crosses_the_split(tmp_path):
    images = add_patients(tmp_path, range(24), "AB") / "images"
    save(FIELD, images / "pat003/field.png")
    save(FIELD.reduce(2).rotate(90, expand=True), images / "pat010/copy.jpg", quality=70)
    save(ImageOps.mirror(Image.open(images / "pat010/0.png")), images / "pat017/mirrored.png")

    cohort = audit(Reading(tmp_path))
    assert cohort.errors == []
    assert cohort.linked == (("pat003", "pat010", "pat017"),)
    (warning,) = [warning for warning in cohort.warnings if "Near-copies" in warning]
    assert f'{images}/pat003/field.png (patient "pat003"), {images}/pat010/copy.jpg (patient "pat010")' in warning
    assert 'mirrored.png (patient "pat017")' in warning
    for seed in range(10):
        places = draw_split(cohort, seed).folds
        assert places["pat003"] == places["pat010"] == places["pat017"]

    rejoined = draw_split(cohort, 0, Earlier(drawn={"pat003": None, "pat010": 2})).folds
    assert (rejoined["pat003"], rejoined["pat010"], rejoined["pat017"]) == (2, 2, 2)
    sides = {"pat003": "holdout", "pat010": "development"}
    parted = replace(cohort, patients=tuple(replace(p, side=sides.get(p.id)) for p in cohort.patients))
    assert "the stated split parts them: pat003, pat010, pat017" in str(draw_split(parted, 0).faults[0])


def test_a_cohort_that_is_there_twice_gets_one_warning_and_a_full_hold_out(tmp_path):
    for number in range(30):
        save(picture(number), tmp_path / "AB"[number % 2] / f"first{number:02d}" / "0.png")
        save(ImageOps.flip(picture(number)), tmp_path / "AB"[number % 2] / f"again{number:02d}" / "0.png")
    cohort = audit(Reading(tmp_path))
    (warning,) = [warning for warning in cohort.warnings if "Near-copies" in warning]
    assert warning.endswith("And 20 more.")
    places = draw_split(cohort, 0).folds
    assert all(places[f"first{number:02d}"] == places[f"again{number:02d}"] for number in range(30))
    assert list(places.values()).count(None) == 12


def test_a_picture_that_everyone_has_links_nobody(tmp_path):
    images = add_patients(tmp_path, range(14), "AB") / "images"
    for number in range(14):
        save(FIELD, images / f"pat{number:03d}" / "calibration.jpg", quality=70 + number)
    cohort = audit(Reading(tmp_path))
    assert (cohort.linked, draw_split(cohort, 0).faults) == ((), ())
    assert "Many patients have nearly the same picture" in cohort.warnings[0]


def test_one_patients_own_near_copies_and_unrelated_pictures_raise_no_doubt(tmp_path):
    images = add_patients(tmp_path, range(150), "AB") / "images"
    save(FIELD, images / "pat000/field.png")
    save(FIELD, images / "pat000/field.jpg")
    cohort = audit(Reading(tmp_path))
    assert (cohort.linked, cohort.errors) == ((), [])
    assert not any("field.jpg" in warning for warning in cohort.warnings)


def test_the_demo_cohort_has_no_near_copy():
    cohort = audit(Reading(demo_cohort()))
    assert all(image.likeness for patient in cohort.patients for image in patient.sources)
    assert not any("same picture" in warning for warning in cohort.warnings)
    assert cohort.linked == ()


@pytest.mark.parametrize("slide", ["TCGA-A1-{:04d}-0{}Z-00-DX1", "case{}_slide{}"])
def test_two_slide_folders_of_one_person_are_warned_of_with_a_pattern_that_joins_them(tmp_path, slide):
    for person in range(12):
        for sample in (1, 2):
            save(picture([person, sample]), tmp_path / "AB"[person % 2] / slide.format(person, sample) / "0.png")
    (warning,) = [warning for warning in audit(Reading(tmp_path)).warnings if "--id-pattern" in warning]
    joined = audit(Reading(tmp_path, id_pattern=re.search("--id-pattern '(.+?)'", warning)[1]))
    assert [len(patient.sources) for patient in joined.patients] == [2] * 12


def test_barcodes_that_differ_only_at_the_end_are_different_people(tmp_path):
    for number in range(3):
        save(picture(number), tmp_path / "A" / f"TCGA-S3-AA1{number}" / "0.png")
    assert audit(Reading(tmp_path)).warnings == []


def places_by_person(folder, ids, **columns):
    """Each two ids in turn are one person's."""
    labels = ["AB"[number // 2 % 2] for number in range(len(ids))]
    cohort = audit(Reading(feature_cohort(folder, ids, **{"label": labels} | columns), features=True))
    split = draw_split(cohort, 0)
    assert (cohort.errors, split.faults) == ([], ())
    return [{split.folds[name] for name in ids[start : start + 2]} for start in range(0, len(ids), 2)]


@pytest.mark.parametrize(
    "forms",
    [
        ("TCGA-A1-{:04d}-01Z-00-DX1", "TCGA-A1-{:04d}-11A-01-TS1"),
        ("C3L-{:05d}-21", "C3L-{:05d}-26"),
        ("case{}_slide1", "case{}_slide2"),
        ("P{}-A", "P{}-B"),
        ("P{}", "P{}b"),
        ("P{}_left", "P{}_right"),
        ("pat_{}_image_17", "pat_{}_image_402"),
        ("ab{}", "AB {}"),
    ],
)
def test_ids_that_may_be_one_persons_share_a_place(tmp_path, forms):
    ids = [form.format(number) for number in range(100, 120) for form in forms]
    assert all(len(places) == 1 for places in places_by_person(tmp_path, ids))


@pytest.mark.parametrize(
    "column", ["donor_id", "Subject", "patientBarcode", "MRN", "case_submitter_id", "patient_hash"]
)
def test_a_column_of_people_keeps_their_samples_together_whatever_their_labels(tmp_path, column):
    columns = {column: [f"M{number // 2}" for number in range(40)], "label": list("AB") * 20}
    ids = [f"S{number * 7919 % 10007}" for number in range(40)]
    assert all(len(places) == 1 for places in places_by_person(tmp_path, ids, **columns))


@pytest.mark.parametrize("form", ["P{}", "sample{}", "slide_{}", "2021-{:02d}", "{label}_slide_{}"])
def test_numbered_ids_are_different_people(tmp_path, form):
    ids = [form.format(number, label="AB"[number % 2]) for number in range(30)]
    columns = {"patient_age": [40 + number % 5 for number in range(30)], "case": [0, 1] * 15}
    assert audit(Reading(feature_cohort(tmp_path, ids, **columns), features=True)).linked == ()


@pytest.mark.parametrize("shape", [(1, 64), (16, 16), (3000, 384)])
def test_features_that_were_extracted_again_keep_their_likeness_and_other_patients_have_another(shape):
    random = np.random.default_rng(0)
    centre = random.normal(size=shape[1]) * 2
    bags = [centre + random.normal(size=shape) for _ in range(12)]
    again = [random.permutation(bag + random.normal(0, 0.003, shape))[: max(shape[0] * 19 // 20, 16)] for bag in bags]
    likenesses = ([likeness_of_features(bag.astype(np.float16)) for bag in each] for each in (bags, again))
    assert sorted(near_copies(*likenesses)) == [(number, number) for number in range(12)]


def test_one_persons_features_under_two_ids_share_a_place(tmp_path):
    feature_cohort(tmp_path, [f"P{number}" for number in range(14)])
    write_features(tmp_path / "P9.h5", tokens(3, 1) + 0.002)
    assert audit(Reading(tmp_path, features=True)).linked == (("P3", "P9"),)


def test_a_column_of_accession_numbers_does_not_part_one_persons_slides(tmp_path):
    ids = [f"P{number:02d}_slide{slide}" for number in range(20) for slide in (1, 2)]
    places = places_by_person(tmp_path, ids, case_number=[f"S24-{number}" for number in range(40)])
    assert all(len(each) == 1 for each in places)


def test_ids_of_a_site_and_a_number_are_different_people(tmp_path):
    ids = [f"{site:02d}-{number:02d}" for site in range(1, 15) for number in (1, 2, 3)]
    assert audit(Reading(feature_cohort(tmp_path, ids, site=[name[:2] for name in ids]), features=True)).linked == ()


def test_ids_that_are_files_of_single_cells_are_asked_about(tmp_path):
    rows = [(f"UID_{n // 3}_{7 * n}_1_x.bmp", "AB"[n // 3 % 2]) for n in range(36)]
    for number, (name, _) in enumerate(rows):
        save(picture(number), tmp_path / name)
    write_table(tmp_path / "labels.csv", ["patient_id", "label"], rows)
    (question,) = audit(Reading(tmp_path)).errors
    answered = audit(Reading(tmp_path, id_pattern=re.search("--id-pattern '(.+?)'", question)[1]))
    assert ([len(patient.paths) for patient in answered.patients], answered.errors) == ([3] * 12, [])

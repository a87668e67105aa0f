import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from raamil.cohort.audit import audit
from raamil.cohort.patients import Patient, Reading
from raamil.cohort.shortcuts import shortcuts
from raamil.sources.picture import Picture
from raamil.split import draw_split
from tests.cohorts import add_patients, picture, read_table, save, write_table


def test_every_problem_is_listed_at_once(tmp_path):
    images = add_patients(tmp_path, range(18)) / "images"
    rows = [list(row.values()) for row in read_table(tmp_path / "labels.csv")]
    rows[0][1] = ""
    write_table(tmp_path / "labels.csv", ["patient_id", "label", "site"], [*rows, ["pat001", "C", "north"]])
    shutil.rmtree(images / "pat002")
    (images / "pat003/0.png").write_bytes((images / "pat003/0.png").read_bytes()[:500])
    save(Image.open(images / "pat004/0.png"), images / "pat005/copy.tif")
    save(picture(50), images / "pat006/a.gif")
    save(picture(51), images / "stranger/0.png")
    for name in ("pat007", "pat008"):
        save(Image.new("RGB", (9, 9), "white"), images / name / "empty.png")

    cohort = audit(Reading(tmp_path))
    expected = [
        "same pixels",
        'row 2: patient "pat000" has a blank label',
        f'row 3 and {tmp_path}/labels.csv, row 20: patient "pat001" is both B and C',
        '"pat002" has no images',
        "pat003/0.png cannot be read",
        "a.gif is a picture in the GIF format, which raamil cannot read",
    ]
    assert [sum(text in error for error in cohort.errors) for text in expected] == [1] * len(cohort.errors)
    assert "stranger" in cohort.warnings[0]
    assert "pat007/empty.png" in cohort.warnings[1]
    assert draw_split(cohort, 0).faults == ()  # Not while a patient's files are missing.
    cohort = replace(cohort, patients=tuple(patient for patient in cohort.patients if patient.paths))
    assert '"A" has 5 patients, and five folds and a hold-out need 6 (A: 5, B: 5, C: 5)' in str(
        draw_split(cohort, 0).faults[0]
    )


@pytest.mark.parametrize("clue", ["site", "bag size", "mean colour", None])
def test_a_shortcut_is_named_and_noise_is_not(clue):
    rng, patients = np.random.default_rng(0), []
    for number in range(60):
        sick = number % 3 == 0
        tells = {name: sick if name == clue else rng.integers(2) for name in ("site", "bag size", "mean colour")}
        image = Picture(None, "", tuple(rng.normal(120 + 30 * tells["mean colour"], 5, 3)), False)
        patient = Patient(str(number), str(sick), site=f"site {int(tells['site'])}")
        patients.append(replace(patient, sources=(image,) * (3 + 5 * int(tells["bag size"]))))
    assert [warning.kind for warning in shortcuts(patients)] == [f"shortcut by {clue}"] * bool(clue)


@pytest.mark.parametrize(
    ("name", "patients", "images", "held", "shortcut"),
    [("ebhi-colon", 181, 1040, 37, False), ("lbc-cervical", 61, 406, 13, True)],
)
def test_the_real_cohorts(real_cohorts, name, patients, images, held, shortcut):
    cohort = audit(Reading(real_cohorts / name))
    assert (len(cohort.patients), sum(len(p.sources) for p in cohort.patients), cohort.errors) == (patients, images, [])
    assert list(draw_split(cohort, 0).folds.values()).count(None) == held
    assert ["mean colour" in warning for warning in cohort.warnings] == [True] * shortcut


@pytest.mark.parametrize(
    ("name", "patients", "warnings"),
    [("ucsb-breast", 58, 1), ("uppsala-oral", 22, 0), ("tcga-breast-features", 837, 0)],
)
def test_the_other_real_cohorts_raise_no_false_doubt(real_cohorts, name, patients, warnings):
    cohort = audit(Reading(real_cohorts / name, features="features" in name))
    assert (len(cohort.patients), cohort.errors, cohort.linked) == (patients, [], ())
    assert ["mean colour" in warning for warning in cohort.warnings] == [True] * warnings

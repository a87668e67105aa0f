"""Whose each file is, what it shows and at what scale: read rightly, or refused."""

import json
import unicodedata

import h5py
import numpy as np
import pandas as pd
import pytest

from raamil.cohort.audit import audit
from raamil.cohort.patients import Reading, column_values
from raamil.tables.values import possible_codes, says_missing
from tests.cohorts import feature_cohort, list_cohort, list_patients, picture, save, tokens, write_features, write_table
from tests.slides import scan, write_dicom, write_slide, write_svs

HEADER = ("patient_id", "label")
LABELS = [(f"P{number}", "AB"[number % 2]) for number in range(8)]
BAGS = [(name, label, 2) for name, label in LABELS]
PATTERN = r"(P\d)_"


def lay_out(folder, place="images/{name}/{index}.png", labels=LABELS, **reading):
    for number, (name, label) in enumerate(labels):
        for index in range(2):
            half = number * 2 // len(labels)
            fields = {"name": name, "label": label, "index": index, "half": half, "town": ("Lund", "Umea")[half]}
            save(picture([number, index]), folder / place.format(**fields, serial=2 * number + index))
    return Reading(folder, **reading)


def bags(cohort):
    assert cohort.errors == []
    return [(patient.id, patient.label, len(patient.paths)) for patient in cohort.patients]


def section(seed, mpp=0.5):
    return scan(200, mpp, [(10 + 9 * seed, 10, 90 + 9 * seed, 150)], seed=seed)


@pytest.mark.parametrize(
    "place",
    [
        "fold_{half}/{label}",
        "Train/Fold {half}/{label}",
        "{label}/batch{half}",
        "archive/{label}",
        "hospital_{half}/{label}",
        "{label}/{label} subtype {half}",
        "{label}/{index}0X",
    ],
)
def test_the_classes_are_found_among_other_levels_of_folders(tmp_path, place):
    assert bags(list_cohort(lay_out(tmp_path, place + "/{name}_{index}.png", id_pattern=PATTERN))) == BAGS


@pytest.mark.parametrize("place", ["{town}/{label}", "{label}/{town}"])
def test_two_levels_that_could_each_be_the_classes_are_shown(tmp_path, place):
    (error,) = list_cohort(lay_out(tmp_path, place + "/{name}_{index}.png", id_pattern=PATTERN)).errors
    assert "A, B" in error and "Lund, Umea" in error


def test_folds_are_never_the_classes(tmp_path):
    assert list_cohort(lay_out(tmp_path, "fold_{half}/{name}/{index}.png")).errors


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("labels.csv", lambda path: path.symlink_to("absent.csv"), "which does not exist"),
        ("clinical.xlsx", lambda path: path.symlink_to("absent.xlsx"), "which does not exist"),
        ("cases.csv", lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "not fetched"),
        ("labels.json", lambda path: path.write_text(json.dumps(dict(LABELS))), "Save it as CSV"),
        ("labels.csv.gz", lambda path: path.write_bytes(b"\x1f\x8b"), "Save it as CSV"),
        ("cases.sav", lambda path: path.write_bytes(b"$FL2"), "CSV with SPSS"),
        ("cases.csv", lambda path: write_table(path, ["Nr", "Befund"], LABELS), '"Befund"'),
        ("cases.txt", lambda path: write_table(path, LABELS[0], LABELS[1:]), "column 2"),
        ("tables/labels.csv", lambda path: write_table(path, HEADER, LABELS), '"label"'),
    ],
)
def test_hospitals_are_not_taken_for_classes_beside_a_table_that_was_not_used(tmp_path, name, write, cause):
    reading = lay_out(tmp_path, "{town}/{name}/{index}.png")
    (tmp_path / name).parent.mkdir(exist_ok=True)
    write(tmp_path / name)
    (error,) = audit(reading).errors
    assert name in error and cause in error


def test_notes_and_other_tables_need_no_explaining(tmp_path):
    reading = lay_out(tmp_path, "{label}/{name}/{index}.png")
    (tmp_path / "README.txt").write_text("P0 and P1 were stained twice.")
    rows = [(name, 40 + number, "mf"[number // 4]) for number, (name, _) in enumerate(LABELS)]
    write_table(tmp_path / "people.csv", ["patient_id", "age", "sex"], rows)
    write_table(tmp_path / "groups.csv", ["Nr", "Befund", "Arm"], [(*row, n // 4) for n, row in enumerate(LABELS)])
    for name, content in {"notes": b"Thin smear", "report.docx": b"PK\3\4", "cells.qpdata": b"\0\1"}.items():
        (tmp_path / "A/P0" / name).write_bytes(content)
    assert bags(audit(reading)) == BAGS


def test_a_file_of_a_patient_is_read_under_any_name_or_else_named(tmp_path):
    reading = lay_out(tmp_path, "{label}/{name}/{index}.png")
    for downsample in (1, 2):
        write_dicom(tmp_path / f"A/P0/second/IM{downsample}", section(0).reduce(downsample), downsample / 2)
    save(picture(99), tmp_path / "B/P1/capture.001", format="JPEG")
    assert [count for _, _, count in bags(audit(reading))] == [3, 3, 2, 2, 2, 2, 2, 2]
    (tmp_path / "A/P2/scan.xyz").write_bytes(bytes(range(256)))
    (tmp_path / "A/P6_second.xyz").write_bytes(bytes(range(256)))
    (tmp_path / "A/P4/more.zip").write_bytes(b"PK\3\4")
    cohort = audit(reading)
    (error,) = cohort.errors
    assert all(text in error for text in ('Patient "P2"', "scan.xyz", 'Patient "P6"'))
    assert "more.zip" in cohort.warnings[0]


@pytest.mark.parametrize(
    ("labels", "missing", "doubtful"),
    [
        ("0 1 .a .b", ".a .b", ""),
        ("1 2 NASK NI", "NASK", "NI"),
        ("1 2 98 99.0 -9", "", "98 99.0 -9"),
        ("0 1 9", "", "9"),
        ("1 2 -1", "", "-1"),
        ("0 99", "", "99"),
        ("benign malignant 999", "", "999"),
        ("benign malignant ND -", "", "ND -"),
        *(
            (labels, "", "")
            for labels in ("0 1 -1", "-1 1", "6 7 8 9", "DCIS INV", "25 50 75 99", "16 18 66", "- 1+ 2+")
        ),
    ],
)
def test_which_labels_are_left_out_and_which_are_asked_about(labels, missing, doubtful):
    assert set(filter(says_missing, labels.split())) == set(missing.split())
    assert possible_codes(labels.split()) == set(doubtful.split())


def test_a_code_is_a_class_when_asked_and_for_a_model_that_has_it(tmp_path):
    labels = [(name, ("1", "2", "99", "unknown")[number % 4]) for number, (name, _) in enumerate(LABELS)]
    reading = lay_out(tmp_path, labels=labels)
    write_table(tmp_path / "labels.csv", HEADER, labels)
    (question,) = list_cohort(reading).errors
    assert "--keep-labels 99" in question and "--missing-labels 99" in question
    assert list_cohort(reading.inheriting({"missing_labels": ["99"]})).classes == ("1", "2")
    assert list_cohort(reading.inheriting({"keep_labels": ["99"]})).classes == ("1", "2", "99")
    assert list_patients(reading, ["1", "2", "99"]).classes == ("1", "2", "99")


def r_table(path, separator):
    rows = [HEADER, *((str(number), *row) for number, row in enumerate(LABELS, 1))]
    path.write_text("".join(separator.join(f'"{cell}"' for cell in row) + "\n" for row in rows))


TABLES = {
    "r.tsv": lambda path: r_table(path, "\t"),
    "r.txt": lambda path: r_table(path, " "),
    "stata.dta": lambda path: pd.DataFrame(LABELS, columns=HEADER).astype({"label": "category"}).to_stata(path),
    "redcap.csv": lambda path: write_table(
        path,
        ["record_id", "redcap_repeat_instance", "diagnosis"],
        [row for name, label in LABELS for row in ((name, 1, ""), (name, "", label))],
    ),
    "gdc.csv": lambda path: write_table(
        path,
        ["case_id", "case_submitter_id", "diagnosis"],
        [(f"0a-{name}-ff", name, text) for name, label in LABELS for text in ("'--", label)],
    ),
}


@pytest.mark.parametrize("name", TABLES)
def test_tables_as_programs_write_them(tmp_path, name):
    reading = lay_out(tmp_path)
    TABLES[name](tmp_path / name)
    cohort = list_cohort(reading)
    assert (bags(cohort), cohort.warnings) == (BAGS, [])


@pytest.mark.parametrize("header", ['"","label"', '"label"'])
def test_row_names_with_no_header_are_named_as_the_cause(tmp_path, header):
    reading = lay_out(tmp_path)
    (tmp_path / "labels.csv").write_text("\n".join([header, *map(",".join, LABELS)]))
    assert "first column has no name" in audit(reading).errors[0]


def test_a_slide_with_no_diagnosis_does_not_take_another_slides(tmp_path):
    reading = lay_out(tmp_path, "{name}-{index}/0.png", LABELS[:1])
    write_table(tmp_path / "labels.csv", ["case_id", "slide_id", "label"], [("P0", "P0-0", "A"), ("P0", "P0-1", "")])
    assert "row 3" in list_cohort(reading).errors[0]


def test_a_covariate_that_is_missing_in_one_row_is_that_of_the_other(tmp_path):
    reading = lay_out(tmp_path, labels=LABELS[:2])
    write_table(tmp_path / "labels.csv", [*HEADER, "sex"], [("P0", "A", "'--"), ("P0", "A", "f"), ("P1", "B", ".a")])
    assert column_values(list_cohort(reading).patients, "sex", "") == {"P0": "f", "P1": ""}


@pytest.mark.parametrize("typed", ["Lund.", "Ｌｕｎｄ", "Lund\0\0"])
def test_a_covariate_as_it_is_typed(tmp_path, typed):
    reading = lay_out(tmp_path, labels=LABELS[:3])
    rows = [(*row, town) for row, town in zip(LABELS, [typed, "Lund", "Lund"], strict=False)]
    write_table(tmp_path / "labels.csv", [*HEADER, "town"], rows)
    assert set(column_values(list_cohort(reading).patients, "town", "").values()) == {"Lund"}


def test_round_ids_as_r_writes_them(tmp_path):
    reading = lay_out(tmp_path, labels=[("100000", "A"), ("1200000", "B"), ("3000", "A")])
    write_table(tmp_path / "labels.csv", HEADER, [("1e+05", "A"), ("1.2e+06", "B"), ("3e3", "A")])
    assert bags(list_cohort(reading)) == [("100000", "A", 2), ("1200000", "B", 2), ("3000", "A", 2)]


@pytest.mark.parametrize("ending", ["", "/{index}.png"])
def test_paths_through_a_folder_with_accents_as_macos_stores_them(tmp_path, ending):
    place = unicodedata.normalize("NFD", "Prøver é/{name}")
    reading = lay_out(tmp_path, place + "/{index}.png")
    rows = [(*row, (place + ending).format(name=row[0], index=index)) for row in LABELS for index in range(2)]
    write_table(tmp_path / "labels.csv", [*HEADER, "path"], rows)
    assert bags(list_cohort(reading)) == BAGS


@pytest.mark.parametrize(("id_text", "pattern"), [("{}", None), ("{}_cell{}", PATTERN)])
def test_numbered_files_are_joined_once_their_column_is_called_path(tmp_path, id_text, pattern):
    reading = lay_out(tmp_path, "{serial}.png", id_pattern=pattern)
    rows = [(id_text.format(LABELS[n // 2][0], n), LABELS[n // 2][1], f"{n}.png") for n in range(16)]
    write_table(tmp_path / "labels.csv", [*HEADER, "renamed"], rows)
    assert "call it path" in list_cohort(reading).errors[0]
    write_table(tmp_path / "labels.csv", [*HEADER, "path"], rows)
    assert bags(list_cohort(reading)) == BAGS


def test_patients_whom_the_slide_table_lacks_are_named_with_it(tmp_path):
    write_features(tmp_path / "s0.h5", tokens(0))
    write_table(tmp_path / "clini.csv", HEADER, LABELS[:2])
    write_table(tmp_path / "slide.csv", ["PATIENT", "FILENAME"], [("P0", "s0.h5")])
    (error,) = list_cohort(Reading(tmp_path, features=True)).errors
    assert "slide.csv gives no slide for these patients of clini.csv: P1" in error


def test_normal_tissue_does_not_take_its_patients_diagnosis(tmp_path):
    samples = ["LUAD/0001-01Z", "LUAD/0001-11A", "LUAD/0002-01A", "normal/0003-11A", "normal/0004-11B"]
    for number, sample in enumerate(samples):
        write_features(tmp_path / f"{sample.replace('/', '/TCGA-AB-')}-00-DX1.h5", tokens(number))
    reading = Reading(tmp_path, features=True, id_pattern=r"TCGA-\w\w-\w{4}")
    cohort = audit(reading)
    assert [count for _, _, count in bags(cohort)] == [1] * 4 and "0001-11A" in cohort.warnings[0]
    write_features(tmp_path / "LUAD/TCGA-AB-0005-11A-00-DX1.h5", tokens(9))
    assert "only normal tissue" in audit(reading).errors[0]


def test_each_magnification_has_its_own_scale_and_one_pixel_size_is_not_spread_over_two(tmp_path):
    for number, power in enumerate([20, 40]):
        write_svs(tmp_path / f"{'AB'[number]}/at{power}.svs", section(number, 10 / power), about=f"AppMag = {power}")
    assert [patient.sources[0].mpp for patient in audit(Reading(tmp_path)).patients] == [0.5, 0.25]
    (error,) = audit(Reading(tmp_path, slide_mpp=0.5)).errors
    assert "at40.svs" in error
    (tmp_path / "B/at40.svs").unlink()
    cohort = audit(Reading(tmp_path, slide_mpp=0.25))  # Some scanners' 20x is as fine as that.
    assert (cohort.errors, cohort.patients[0].sources[0].mpp) == ([], 0.25)


@pytest.mark.parametrize(("mpp", "refused"), [(0.0504, True), (4.9, True), (0.12, False), (2, False)])
def test_a_pixel_size_ten_times_off_the_cohorts_is_an_error(tmp_path, mpp, refused):
    for number, stated in enumerate([mpp, 0.5, 0.499, 0.25]):
        write_slide(tmp_path / f"{'AB'[number % 2]}/P{number}.tif", section(number), stated)
    assert ["P0.tif has" in error for error in audit(Reading(tmp_path)).errors] == [True] * refused


@pytest.mark.parametrize(
    ("usual", "other", "refused"),
    [
        ({"target_magnification": 20}, {"target_magnification": 5}, True),
        ({"tile_size_um": 256}, {"tile_size_um": 128}, True),
        ({"target_magnification": 20}, {"target_magnification": 20, "level0_magnification": 40}, False),
    ],
)
def test_features_of_another_magnification_are_refused(tmp_path, usual, other, refused):
    feature_cohort(tmp_path, ["P0", "P1", "P2"])
    for number, stated in enumerate([other, usual, usual]):
        with h5py.File(tmp_path / f"P{number}.h5", "r+") as file:
            (file if "tile_size_um" in stated else file["coords"]).attrs.update(stated)
    assert ["P0.h5" in error for error in audit(Reading(tmp_path, features=True)).errors] == [True] * refused


@pytest.mark.parametrize(("first", "columns"), [(True, "1, 2"), (False, "17, 18")])
def test_coordinates_among_the_features_are_refused_and_features_that_are_always_0_are_not(tmp_path, first, columns):
    (tmp_path / "A").mkdir()
    for name, extra in {"placed": 256 * np.stack(np.divmod(np.arange(16), 4), 1), "idle": np.zeros((16, 2))}.items():
        np.save(tmp_path / f"A/{name}.npy", np.hstack([extra, tokens(len(name))][:: 1 if first else -1]))
    (error,) = audit(Reading(tmp_path, features=True)).errors
    assert f"placed.npy has whole numbers in its columns {columns}" in error


def test_a_scripts_other_arrays_stay_out_and_its_npz_is_read(tmp_path):
    folder = tmp_path / "A/P0"
    folder.mkdir(parents=True)
    np.savez_compressed(folder / "slide.npz", features=tokens(0), coords=np.stack(np.divmod(np.arange(16), 4), 1))
    np.save(folder / "tissue_mask.npy", np.ones((9, 9), bool))
    np.save(folder / "coords.npy", np.ones((16, 2)))
    np.save(folder / "0.position.npy", np.arange(32.0).reshape(16, 2))
    write_features(tmp_path / "B/P1/slide.h5", tokens(1))
    cohort = audit(Reading(tmp_path, features=True))
    assert bags(cohort) == [("P0", "A", 1), ("P1", "B", 1)] and cohort.patients[0].sources[0].placed


def test_features_in_an_unknown_format_are_named(tmp_path):
    (tmp_path / "P0.pkl").write_bytes(b"\x80\4\0")
    assert "P0.pkl. Save features as .h5" in audit(Reading(tmp_path, features=True)).errors[0]


@pytest.mark.parametrize("name", ["P0.zarr", "P0"])
def test_zarr_stores_are_named(tmp_path, name):
    (tmp_path / name / "features").mkdir(parents=True)
    (tmp_path / name / ".zgroup").write_text("{}")
    write_table(tmp_path / "labels.csv", HEADER, LABELS[:1])
    assert "is a Zarr store" in audit(Reading(tmp_path, features=True)).errors[0]


def test_a_path_that_leads_nowhere_does_not_take_anothers_file_of_that_name(tmp_path):
    feature_cohort(tmp_path, ["a", "b"])
    write_table(tmp_path / "labels.csv", [*HEADER, "path"], [("P0", "A", "a.h5"), ("P1", "B", "/unmounted/b.h5")])
    assert "/unmounted/b.h5" in list_cohort(Reading(tmp_path, features=True)).errors[0]


def test_patients_folders_with_hashed_names_are_patients(tmp_path):
    for number, name in enumerate(["A/case-3fa2b1ca/HE", "A/case-3fa2b1ca/PAS", "B/case-77e0d1fb/HE"]):
        write_features(tmp_path / f"{name}.h5", tokens(number))
    assert bags(list_cohort(Reading(tmp_path, features=True))) == [("case-3fa2b1ca", "A", 2), ("case-77e0d1fb", "B", 1)]

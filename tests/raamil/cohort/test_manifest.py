"""The manifest is what raamil understood, and what it then goes by."""

import csv
import io
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import Workbook
from PIL import Image

from search import InputError, Workspace
from tests.cohorts import add_patients, feature_cohort, picture, read_table, save, tokens, write_features, write_table

IDS = [f"P{number:02d}" for number in range(16)]
CLINICAL = {
    "p16_test": ["yes", "no"], "pT": ["T1", "T2", "T3", "T4"], "PT": ["11.2", "12.0", "13.1"], "CV": ["yes", "no"],
    "valid": ["yes", "no"], "test_result": ["0", "1"], "case": ["primary", "recurrent", "metastatic"],
    "animal": ["dog", "cat", "horse"], "referral": ["internal", "external"], "group": ["control", "test"],
    "training": ["yes", "no"], "subject": ["a", "b", "c"], "tissue_fold": ["yes", "no"], "split_sample": ["1", "0"],
    "assay": ["Test A", "Test B", ""], "class_of_drug": ["A", "B"], "set": ["A", "B"], "donor": ["living", "deceased"],
    "evaluation": ["yes", "no"], "qc": ["valid", "n/a"], "development": ["normal", "delayed"], "ND": ["-", "66"],
}  # fmt: skip
FOLDERS = ["biopsy", "pap_test", "GI", "CV", "features_Lund", "mask study", "label", "site-3fa2b1ca", "testis", "val"]


@pytest.fixture
def check(tmp_path):
    return Workspace(tmp_path).check


def same(one, other):
    return one.errors == other.errors == [] and one.patients.equals(other.patients)


def edited(manifest, change):
    rows = [change(row) or row for row in read_table(manifest)]
    return write_table(manifest.with_name("edited.csv"), rows[0], (row.values() for row in rows))


@settings(max_examples=40)
@given(
    st.sets(st.sampled_from(sorted(CLINICAL)), max_size=4),
    st.lists(st.sampled_from(FOLDERS), min_size=1, max_size=2),
    st.randoms(use_true_random=False),
)
def test_clinical_columns_and_folder_names_decide_nothing_or_are_refused_by_name(
    shared, tmp_path_factory, headers, folders, random
):
    clean = shared("clean features", lambda folder: feature_cohort(folder, IDS))
    folder = tmp_path_factory.mktemp("clinical")
    columns = {header: random.choices(CLINICAL[header], k=len(IDS)) for header in sorted(headers)}
    feature_cohort(folder, IDS, place=lambda _: random.choice(folders), **columns)
    audit = Workspace(folder).check(features=folder)
    if audit.errors:
        assert {*headers, *folders} & {"training", "set", "evaluation", "val"}
        assert all(
            any(name in error for name in (*(f'"{each}"' for each in headers), *folders)) for error in audit.errors
        )
    else:
        assert same(audit, Workspace(folder).check(features=clean))


@settings(max_examples=25)
@given(
    st.sampled_from(["P{}", "{:03d}", "=é {}", "{}-1", "S{}_slide1"]),
    st.sampled_from(["{id}.h5", "{label}/{id}/a.h5", "Präparate/{id}.h5"]),
    st.sampled_from(
        [{}, {"split": ["train"] * 20 + ["test"] * 4}, {"donor_id": [n % 2 + n // 4 * 2 for n in range(24)]}]
    ),
    st.sampled_from([("A", "B"), ("-1", "0"), ("01", "1-2")]),
)
def test_any_cohorts_manifest_reads_back_as_the_same_study(tmp_path_factory, form, place, columns, classes):
    folder = tmp_path_factory.mktemp("any")
    rows = [(form.format(number), classes[number % 2]) for number in range(24)] + [("X", "unknown")]
    for number, (name, label) in enumerate(rows):
        write_features(folder / place.format(id=name, label="AB"[classes.count(label)]), tokens(number))
    table = [(*row, *(values[number % 24] for values in columns.values())) for number, row in enumerate(rows)]
    write_table(folder / "labels.csv", ["patient_id", "label", *columns], table)
    check = Workspace(folder).check
    assert same(check(features=folder, out=folder / "manifest.csv"), check(manifest=folder / "manifest.csv"))
    assert same(check(features=folder), check(manifest=folder / "manifest.csv"))  # It is not taken for a label table.


def test_every_file_has_a_row_with_why_it_is_left_out(tmp_path, check):
    images = add_patients(tmp_path / "cohort", range(12), "AB") / "images"
    save(Image.open(images / "pat000/0.png").convert("1").convert("L"), images / "pat000/outline.png")
    save(picture(99), images / "stranger/0.png")
    check(images.parent, out=tmp_path / "manifest.csv")
    rows = read_table(tmp_path / "manifest.csv")
    assert list(rows[0]) == ["path", "patient_id", "person_id", "label", "split", "fold", "use", "why", "site"]
    assert (len(rows), {row["path"]: row["why"] for row in rows if row["use"] == "no"}) == (
        26,
        {"cohort/images/pat000/outline.png": "mask", "cohort/images/stranger/0.png": "no patient"},
    )
    kept = edited(tmp_path / "manifest.csv", lambda row: row | {"use": "Yes"} if row["why"] == "mask" else None)
    assert check(manifest=kept).patients.images[0] == 3


def test_an_unknown_layout_is_one_edit_away(tmp_path, check):
    for number in range(12):
        save(picture(number), tmp_path / f"cohort/{'AB'[number % 2]}{number}.png")
    (error,) = check(tmp_path / "cohort", out=tmp_path / "manifest.csv").errors
    assert "--manifest" in error
    filled = edited(
        tmp_path / "manifest.csv", lambda row: row | {"patient_id": row["path"][8:-4], "label": row["path"][7]}
    )
    audit = check(manifest=filled)
    assert (audit.errors, len(audit.patients)) == ([], 12)


def test_nothing_in_a_manifest_is_suspected(tmp_path, check):
    ids = [f"test_{number // 2}_slide{number % 2}" for number in range(16)]
    feature_cohort(tmp_path, ids)
    rows = [(f"{name}.h5", name, ("1", "99")[number % 2], number % 3 == 0) for number, name in enumerate(ids)]
    audit = check(manifest=write_table(tmp_path / "files.csv", ["path", "patient_id", "label", "is_test"], rows))
    assert (audit.errors, audit.warnings, list(audit.patients.split).count("holdout")) == ([], [], 4)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"use": "maybe"}, 'row 2: use is "maybe"'),
        ({"split": "later"}, 'row 2: the split is "later"'),
        ({"fold": "5"}, 'row 2: the fold is "5"'),
        ({"patient_id": ""}, "row 2: the path or the patient_id is blank"),
        ({"patient_id": "1.23457E+17"}, "has rounded a long id"),
        ({"patient_id": "P01"}, 'row 3: patient "P01" is both A and B'),
        ({"split": "holdout", "fold": "1"}, '"P00" is in the hold-out and in a fold'),
        ({"label": ""}, 'patient "P00" has a blank label'),
        ({"path": "gone.h5"}, "gone.h5 cannot be read"),
    ],
)
def test_a_bad_cell_is_named(tmp_path, check, change, cause):
    check(features=feature_cohort(tmp_path, IDS), out=tmp_path / "manifest.csv")
    manifest = edited(tmp_path / "manifest.csv", lambda row: row | change if row["patient_id"] == "P00" else None)
    assert cause in check(manifest=manifest).errors[0]


@pytest.mark.parametrize(
    ("column", "values", "cause"),
    [("split", ("holdout", "development"), "under both development and holdout"), ("fold", "01", 'fold "0, 1"')],
)
def test_a_patients_rows_must_agree_on_their_place(tmp_path, check, column, values, cause):
    feature_cohort(tmp_path, IDS)
    rows = [(f"{name}.h5", "P00", "A", value) for name, value in zip(IDS, values, strict=False)]
    manifest = write_table(tmp_path / "files.csv", ["path", "patient_id", "label", column], rows)
    assert cause in check(manifest=manifest).errors[0]


def as_a_spreadsheet_reads(content):
    rows = csv.reader(io.StringIO(content.decode("utf-8-sig")))
    return [[int(cell) if cell.isdigit() else cell for cell in row] for row in rows]


@pytest.mark.parametrize("form", ["cp1252", "utf-8-sig", "utf-16", "xlsx"])
@pytest.mark.parametrize("pattern", [None, r"^(\d+)_"])
def test_a_manifest_reads_the_same_as_a_spreadsheet_saves_it(tmp_path, check, form, pattern):
    ids = [f"{number:03d}" for number in range(16)]
    columns = {"patient_id": ids, "label": ["Bénin", "Lésion"] * 8}
    folder = feature_cohort(tmp_path / "cohort", [name + "_a" * bool(pattern) for name in ids], **columns)
    first = check(features=folder, id_pattern=pattern, out=tmp_path / "manifest.csv")
    rows, saved = as_a_spreadsheet_reads((tmp_path / "manifest.csv").read_bytes()), tmp_path / f"saved.{form}"
    if form == "xlsx":
        workbook = Workbook()
        for row in rows:
            workbook.active.append(row)
        workbook.save(saved)
    else:
        with saved.open("w", encoding=form, newline="") as file:
            csv.writer(file, delimiter=";").writerows(rows)
    assert same(first, check(manifest=saved))


def test_several_folders_are_pooled_and_the_manifest_says_whose_each_file_is(tmp_path, check):
    home, second = (
        add_patients(tmp_path / "home", range(8), "AB"),
        add_patients(tmp_path / "second", range(8, 16), "AB"),
    )
    audit = check([home, second], holdout_where=["folder=second"], out=tmp_path / "manifest.csv")
    assert list(audit.patients.split) == ["development"] * 8 + ["holdout"] * 8
    assert [row["folder"] for row in read_table(tmp_path / "manifest.csv")] == ["home"] * 16 + ["second"] * 16


def test_one_table_may_serve_several_folders(tmp_path, check):
    feature_cohort(tmp_path, IDS, place=lambda number: ("home", "second")[number // 8])
    pooled = check(features=[tmp_path / "home", tmp_path / "second"], labels=tmp_path / "labels.csv")
    assert same(pooled, check(features=tmp_path))


def test_ids_that_collide_between_folders_are_an_error(tmp_path, check):
    home, second = feature_cohort(tmp_path / "home", IDS), feature_cohort(tmp_path / "second", ["P15", "Q"], seed=1)
    assert "home, second have patients with the same id: P15." in check(features=[home, second]).errors[0]


def test_a_manifest_takes_no_flag_about_layouts(tmp_path, check):
    with pytest.raises(InputError, match="--id-pattern has nothing to do"):
        check(manifest=tmp_path / "manifest.csv", id_pattern="P")


def test_check_says_how_it_read_the_marks_and_the_covariates(tmp_path, check):
    folder = feature_cohort(tmp_path, IDS, age=[40 + number * 7 % 31 for number in range(16)], sex=list("FFMM") * 4)
    cells = write_table(tmp_path / "cells.tsv", ["patient_id", "x", "y", "cell_label"], [("P01", 9, 9, "HSIL")])
    summary = check(features=folder, annotations=shutil.move(cells, tmp_path.parent), covariates=["age", "sex"]).summary
    for line in (
        "1 abnormal and 0 normal, in 1 patients. Abnormal classes: HSIL",
        '"age": numbers from 4',
        "categories f, m",
    ):
        assert line in summary
    assert 'no column "stage"' in check(features=folder, covariates=["stage"]).errors[0]


@pytest.mark.parametrize(("later", "refused"), [(0, False), (5, True)])
def test_two_columns_of_one_name_are_a_covariate_only_if_they_agree(tmp_path, check, later, refused):
    rows = [(name, "AB"[n % 2], 40 + n * 7 % 31, 40 + n * 7 % 31 + later) for n, name in enumerate(IDS)]
    write_table(feature_cohort(tmp_path, IDS) / "labels.csv", ["patient_id", "label", "age", "age"], rows)
    errors = check(features=tmp_path, covariates=["age"]).errors
    assert ["age (3), age (4)" in error for error in errors] == [True] * refused

"""Cohorts as laboratories and public archives keep them."""

import zipfile

import numpy as np
import pytest
from openpyxl import Workbook

from raamil.cohort.audit import audit
from raamil.cohort.layouts import list_cohort, list_patients
from raamil.cohort.patients import Source
from raamil.images.attention import AttentionMap
from raamil.images.heatmaps import write_heatmaps
from tests.cohorts import picture, save, write_table

HEADER = ("patient_id", "label")
LABELS = [(f"P{number}", "AB"[number % 2]) for number in range(4)]
BAGS = [(name, label, 2) for name, label in LABELS]
MAP = AttentionMap(np.full((4, 4), 1 / 32), (0, 0, 32, 32))


def lay_out(folder, place="images/{name}", labels=LABELS):
    for name, label in labels:
        for index in range(2):
            save(picture([*name.encode(), index]), folder / place.format(name=name, label=label) / f"{index}.png")
    return Source(folder)


def with_table(folder, place="images/{name}", labels=LABELS):
    source = lay_out(folder, place, labels)
    write_table(folder / "labels.csv", HEADER, labels)
    return source


def bags(cohort):
    assert cohort.errors == []
    return [(patient.id, patient.label, len(patient.paths)) for patient in cohort.patients]


def test_train_and_test_folders_over_class_folders_are_the_split(tmp_path):
    lay_out(tmp_path, "train/{label}/{name}", LABELS[:2])
    cohort = list_cohort(lay_out(tmp_path, "test/{label}/{name}", LABELS[2:]))
    assert bags(cohort) == BAGS
    assert [patient.side for patient in cohort.patients] == ["development"] * 2 + ["holdout"] * 2


def test_train_and_test_folders_under_a_table_are_pooled_with_a_warning(tmp_path):
    lay_out(tmp_path, "train/{name}", LABELS[:2])
    source = lay_out(tmp_path, "test/{name}", LABELS[2:])
    write_table(tmp_path / "labels.csv", HEADER, LABELS)
    cohort = list_cohort(source)
    assert bags(cohort) == BAGS
    assert "test, train were pooled" in cohort.warnings[0]


def test_patients_are_found_at_any_depth(tmp_path):
    assert bags(list_cohort(with_table(tmp_path, "{label}/biopsy/subtype/{name}/100X"))) == BAGS


def test_slide_ids_may_have_a_suffix_that_their_folders_lack(tmp_path):
    source = lay_out(tmp_path, "images/slide-{name}")
    rows = [(name, f"slide-{name}.tif", label) for name, label in LABELS]
    write_table(tmp_path / "labels.csv", ["case_id", "slide_id", "label"], rows)
    assert bags(list_cohort(source)) == BAGS


def test_an_image_id_column_stands_in_for_patients_with_a_warning(tmp_path):
    source = lay_out(tmp_path)
    write_table(tmp_path / "labels.csv", ["image_id", "label"], LABELS)
    cohort = list_cohort(source)
    assert bags(cohort) == BAGS
    assert "no patient column" in cohort.warnings[0]


@pytest.mark.parametrize("name", ["0_mask.png", "thumbnail.jpg", "SlideLabel.jpg", "masks/0.png"])
def test_masks_thumbnails_and_label_photographs_are_left_out_by_name(tmp_path, name):
    source = with_table(tmp_path)
    save(picture(99), tmp_path / "images/P1" / name)
    cohort = list_cohort(source)
    assert bags(cohort) == BAGS
    assert name in cohort.warnings[0]


@pytest.mark.parametrize("place", ["images/P1", "images/P1/maps", "images/maps/P1"])
def test_raamils_own_heatmaps_stay_out_of_bags(tmp_path, place):
    source = with_table(tmp_path)
    paths = sorted((tmp_path / "images/P1").iterdir())
    write_heatmaps(tmp_path / place, paths, [MAP, MAP])
    assert (tmp_path / place / "001-0.png").is_file()
    assert bags(list_cohort(source)) == bags(list_patients(source, "AB")) == BAGS
    assert list(list_patients(Source(tmp_path / "images/P1"), "AB").patients[0].paths) == paths


def test_unsigned_heatmaps_of_the_first_release_stay_out_of_bags(tmp_path):
    source = with_table(tmp_path)
    for number, name in enumerate(["001-0.png", "002-1.png", "region-1.png", "scale.png"]):
        save(picture(number), tmp_path / "images/P1" / name)
    cohort = list_cohort(source)
    assert bags(cohort) == BAGS
    assert "raamil's own heatmaps" in cohort.warnings[0]


@pytest.mark.parametrize("marker", ["[Not Available]", "'--", "--", "#N/A", "not reported", "NaN"])
def test_a_missing_label_is_no_class(tmp_path, marker):
    cohort = list_cohort(with_table(tmp_path, labels=[*LABELS, ("P9", marker)]))
    assert bags(cohort) == BAGS
    assert "means no diagnosis, so 1 patients are left out: P9" in cohort.warnings[0]


@pytest.mark.parametrize("place", ["{name}", "{name}/slide1", "{name}/{name}-a"])
def test_numbered_patients_are_not_taken_for_numbered_classes(tmp_path, place):
    source = lay_out(tmp_path, place, [(name, "") for name in "012"])
    assert bags(list_patients(source, ["0", "1", "2"])) == [(name, "", 2) for name in "012"]


def test_numbered_class_folders_that_hold_patients_are_classes(tmp_path):
    labels = [(f"P{number}", str(number % 3)) for number in range(6)]
    cohort = list_patients(lay_out(tmp_path, "{label}/{name}", labels), ["0", "1", "2"])
    assert bags(cohort) == [(name, label, 2) for name, label in labels]
    assert "were read as classes" in cohort.warnings[0]


@pytest.mark.parametrize(("encoding", "names"), [("cp1250", ["Łagodny", "Złośliwy"]), ("big5", ["良性", "惡性"])])
def test_a_table_that_is_not_unicode_names_the_option_that_reads_it(tmp_path, encoding, names):
    source = lay_out(tmp_path)
    rows = "".join(f"P{number},{names[number % 2]}\n" for number in range(4))
    (tmp_path / "labels.csv").write_bytes(f"patient_id,label\n{rows}".encode(encoding))
    assert "--encoding" in list_cohort(source).warnings[0]
    assert set(list_cohort(Source(tmp_path, encoding=encoding)).classes) == set(names)


def test_an_ods_table(tmp_path):
    source = lay_out(tmp_path)
    rows = ""
    for row in [HEADER, *LABELS]:
        cells = [f'<table:table-cell office:value-type="string"><text:p>{c}</text:p></table:table-cell>' for c in row]
        rows += f"<table:table-row>{''.join(cells)}</table:table-row>"
    with zipfile.ZipFile(tmp_path / "labels.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="cases">{rows}</table:table>')
    assert bags(list_cohort(source)) == BAGS


@pytest.mark.parametrize(("value", "message"), [(None, None), ("stray", "far outside the table")])
def test_a_workbooks_last_cell_may_have_a_format_but_no_value(tmp_path, value, message):
    source = lay_out(tmp_path)
    workbook = Workbook()
    for row in [HEADER, *LABELS]:
        workbook.active.append(row)
    workbook.active.cell(2**20, 2**14, value).number_format = "0.0"
    workbook.save(tmp_path / "labels.xlsx")
    if message is None:
        assert bags(audit(source)) == BAGS
    else:
        assert message in audit(source).errors[0]


def test_a_pattern_that_backtracks_without_end_is_refused(tmp_path):
    source = with_table(tmp_path)
    save(picture(99), tmp_path / "images" / "the_whole_section_before_it_was_stained_and_mounted.png")
    (error,) = audit(Source(source.data, id_pattern=r"^((?:\w|\w\w|\w\w\w)+)\d\1")).errors
    assert "takes too long" in error


def test_many_bad_rows_give_one_short_error(tmp_path):
    source = lay_out(tmp_path)
    write_table(tmp_path / "labels.csv", HEADER, [*LABELS, *((f"X{number}", "A") for number in range(5000))])
    (error,) = list_cohort(source).errors
    assert error.startswith("5,000 problems of one kind")
    assert error.count("\n") == 11


def test_the_search_for_missing_paths_ends_at_its_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("raamil.cohort.table_join.MAX_MISSING_PATHS", 5)
    source = lay_out(tmp_path)
    write_table(tmp_path / "labels.csv", [*HEADER, "path"], [("P0", "A", f"gone/{n}.jpg") for n in range(6)])
    (error,) = audit(source).errors
    assert "over 5 of its paths are not in" in error

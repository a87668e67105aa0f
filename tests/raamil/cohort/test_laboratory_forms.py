"""Cohorts as laboratories and public archives keep them."""

import re
import zipfile

import numpy as np
import pytest
import tifffile
from openpyxl import Workbook
from PIL import Image

from raamil.cohort.audit import audit
from raamil.cohort.patients import Reading
from raamil.ensemble import Prediction
from raamil.files import write_atomically
from raamil.heatmaps import heatmap_files
from raamil.images.evidence import Evidence
from raamil.images.positions import Frame
from raamil.outcomes.classes import Classes
from raamil.sources.kinds import source_at
from tests.cohorts import (
    feature_cohort,
    list_cohort,
    list_patients,
    picture,
    save,
    tokens,
    with_stated_split,
    write_features,
    write_table,
)

HEADER = ("patient_id", "label")
LABELS = [(f"P{number}", "AB"[number % 2]) for number in range(4)]
BAGS = [(name, label, 2) for name, label in LABELS]
MAP = Evidence(Frame((4, 4), (0, 0, 32, 32)), np.argwhere(np.ones((4, 4))), np.full(16, 1 / 32))


def lay_out(folder, place="images/{name}", labels=LABELS):
    for name, label in labels:
        for index in range(2):
            save(picture([*name.encode(), index]), folder / place.format(name=name, label=label) / f"{index}.png")
    return Reading(folder)


def with_table(folder, place="images/{name}", labels=LABELS):
    reading = lay_out(folder, place, labels)
    write_table(folder / "labels.csv", HEADER, labels)
    return reading


def bags(cohort):
    assert cohort.errors == []
    return [(patient.id, patient.label, len(patient.paths)) for patient in cohort.patients]


def test_train_and_test_folders_over_class_folders_are_the_split(tmp_path):
    lay_out(tmp_path, "train/{label}/{name}", LABELS[:2])
    cohort = list_cohort(lay_out(tmp_path, "test/{label}/{name}", LABELS[2:]))
    assert bags(cohort) == BAGS
    assert [patient.side for patient in with_stated_split(cohort, tmp_path).patients] == ["development"] * 2 + [
        "holdout"
    ] * 2


def test_patients_are_found_at_any_depth(tmp_path):
    assert bags(list_cohort(with_table(tmp_path, "{label}/biopsy/subtype/{name}/100X"))) == BAGS


def test_slide_ids_may_have_a_suffix_that_their_folders_lack(tmp_path):
    reading = lay_out(tmp_path, "images/slide-{name}")
    rows = [(name, f"slide-{name}.tif", label) for name, label in LABELS]
    write_table(tmp_path / "labels.csv", ["case_id", "slide_id", "label"], rows)
    assert bags(list_cohort(reading)) == BAGS


def test_an_image_id_column_stands_in_for_patients_with_a_warning(tmp_path):
    reading = lay_out(tmp_path)
    write_table(tmp_path / "labels.csv", ["image_id", "label"], LABELS)
    cohort = list_cohort(reading)
    assert bags(cohort) == BAGS
    assert "no patient column" in cohort.warnings[0]


@pytest.mark.parametrize("name", ["0_mask.png", "thumbnail.jpg", "SlideLabel.jpg", "masks/0.png", "0_seg.png"])
def test_a_photograph_that_is_only_named_like_a_mask_or_a_label_is_asked_about(tmp_path, name):
    reading = with_table(tmp_path)
    save(picture(99), tmp_path / "images/P1" / name)
    (error,) = audit(reading).errors
    assert name in error and "--manifest" in error


@pytest.mark.parametrize("name", ["thumbnail.jpg", "SlideLabel.jpg", "macro.jpg"])
def test_a_picture_of_the_slide_is_left_out_where_its_size_bears_out_its_name(tmp_path, name):
    reading = with_table(tmp_path)
    save(picture(99, size=(96, 40)), tmp_path / "images/P1" / name)
    cohort = audit(reading)
    assert bags(cohort) == BAGS
    assert name in cohort.warnings[0]


def test_a_sparse_grey_field_through_an_eyepiece_is_no_mask(tmp_path):
    reading = with_table(tmp_path)
    inside = np.hypot(*(np.indices((128, 128)) - 64)) < 64
    glass = np.random.default_rng(0).normal(235, 3, inside.shape)
    save(Image.fromarray((inside * glass).astype(np.uint8)), tmp_path / "images/P1/2.png")
    assert bags(audit(reading))[1] == ("P1", "B", 3)


@pytest.mark.parametrize("place", ["images/P1", "images/P1/maps", "images/maps/P1"])
def test_raamils_own_heatmaps_stay_out_of_bags(tmp_path, place):
    reading = with_table(tmp_path)
    paths = sorted((tmp_path / "images/P1").iterdir())
    for name, content in heatmap_files(
        list(map(source_at, paths)),
        Prediction(np.ones(1), Classes("A").columns(np.ones((1, 1))), {"attention": [MAP, MAP]}),
        5,
    ).items():
        write_atomically(tmp_path / place / name, content)
    assert (tmp_path / place / "001-0.png").is_file()
    assert bags(list_cohort(reading)) == bags(list_patients(reading, "AB")) == BAGS
    assert list(list_patients(Reading(tmp_path / "images/P1"), "AB").patients[0].paths) == paths


def test_unsigned_heatmaps_of_the_first_release_stay_out_of_bags(tmp_path):
    reading = with_table(tmp_path)
    for number, name in enumerate(["001-0.png", "002-1.png", "region-1.png", "scale.png"]):
        save(picture(number), tmp_path / "images/P1" / name)
    cohort = list_cohort(reading)
    assert bags(cohort) == BAGS
    assert "raamil's own heatmaps" in cohort.warnings[0]


@pytest.mark.parametrize("marker", ["[Not Available]", "'--", "--", "#N/A", "not reported", "NaN", "NaT"])
def test_a_missing_label_is_no_class(tmp_path, marker):
    cohort = list_cohort(with_table(tmp_path, labels=[*LABELS, ("P9", marker)]))
    assert bags(cohort) == BAGS
    assert "means no diagnosis, so 1 patients are left out: P9" in cohort.warnings[0]


@pytest.mark.parametrize("place", ["{name}", "{name}/slide1", "{name}/{name}-a"])
def test_numbered_patients_are_not_taken_for_numbered_classes(tmp_path, place):
    reading = lay_out(tmp_path, place, [(name, "") for name in "012"])
    assert bags(list_patients(reading, ["0", "1", "2"])) == [(name, "", 2) for name in "012"]


def test_numbered_class_folders_that_hold_patients_are_classes(tmp_path):
    labels = [(f"P{number}", str(number % 3)) for number in range(6)]
    cohort = list_patients(lay_out(tmp_path, "{label}/{name}", labels), ["0", "1", "2"])
    assert bags(cohort) == [(name, label, 2) for name, label in labels]
    assert "were read as classes" in cohort.warnings[0]


@pytest.mark.parametrize(("encoding", "names"), [("cp1250", ["Łagodny", "Złośliwy"]), ("big5", ["良性", "惡性"])])
def test_a_table_that_is_not_unicode_names_the_option_that_reads_it(tmp_path, encoding, names):
    reading = lay_out(tmp_path)
    rows = "".join(f"P{number},{names[number % 2]}\n" for number in range(4))
    (tmp_path / "labels.csv").write_bytes(f"patient_id,label\n{rows}".encode(encoding))
    assert "--encoding" in list_cohort(reading).warnings[0]
    assert set(list_cohort(Reading(tmp_path, encoding=encoding)).classes) == set(names)


def test_an_ods_table(tmp_path):
    reading = lay_out(tmp_path)
    rows = ""
    for row in [HEADER, *LABELS]:
        cells = [f'<table:table-cell office:value-type="string"><text:p>{c}</text:p></table:table-cell>' for c in row]
        rows += f"<table:table-row>{''.join(cells)}</table:table-row>"
    with zipfile.ZipFile(tmp_path / "labels.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="cases">{rows}</table:table>')
    assert bags(list_cohort(reading)) == BAGS


@pytest.mark.parametrize(("value", "message"), [(None, None), ("stray", "far outside the table")])
def test_a_workbooks_last_cell_may_have_a_format_but_no_value(tmp_path, value, message):
    reading = lay_out(tmp_path)
    workbook = Workbook()
    for row in [HEADER, *LABELS]:
        workbook.active.append(row)
    workbook.active.cell(2**20, 2**14, value).number_format = "0.0"
    workbook.save(tmp_path / "labels.xlsx")
    if message is None:
        assert bags(audit(reading)) == BAGS
    else:
        assert message in audit(reading).errors[0]


def test_a_pattern_that_backtracks_without_end_is_refused(tmp_path):
    reading = with_table(tmp_path)
    save(picture(99), tmp_path / "images" / "the_whole_section_before_it_was_stained_and_mounted.png")
    (error,) = audit(Reading(reading.data, id_pattern=r"^((?:\w|\w\w|\w\w\w)+)\d\1")).errors
    assert "takes too long" in error


def test_many_bad_rows_give_one_short_error(tmp_path):
    reading = lay_out(tmp_path)
    write_table(tmp_path / "labels.csv", HEADER, [*LABELS, *((f"X{number}", "A") for number in range(5000))])
    (error,) = list_cohort(reading).errors
    assert error.startswith("5,000 problems of one kind")
    assert error.count("\n") == 11


def test_many_missing_paths_give_one_short_error(tmp_path):
    reading = lay_out(tmp_path)
    write_table(tmp_path / "labels.csv", [*HEADER, "path"], [("P0", "A", f"gone/{n}.jpg") for n in range(5000)])
    (error,) = audit(reading).errors
    assert error.startswith("5,000 problems of one kind")


def test_normal_adjacent_tissue_is_a_class(tmp_path):
    assert list_cohort(with_table(tmp_path, labels=[*LABELS, ("P9", "NAT")])).classes == ("A", "B", "NAT")


@pytest.mark.parametrize(
    "name", ["seg_7.png", "skin_thumb.png", "seg_neutrophil/0.png", "gt-7.png", "macro_7.png", "label2/7.png"]
)
def test_a_photograph_with_a_doubtful_name_stays_in_its_bag(tmp_path, name):
    reading = with_table(tmp_path)
    save(picture(99), tmp_path / "images/P1" / name)
    assert bags(audit(reading))[1] == ("P1", "B", 3)


def masks_of(image):
    cells = np.asarray(image.convert("L").resize((8, 8)).resize((128, 128), Image.Resampling.NEAREST))
    binary = Image.fromarray(cells > np.median(cells)).convert("L")
    instances = np.where(cells > np.median(cells), np.arange(128)[:, None] // 16 * 29 + np.arange(128) // 16 * 5, 0)
    return {
        "0-d.bmp": binary,
        "truth.jpg": binary,
        "classes/0.png": Image.fromarray((cells % 3).astype(np.uint8)),
        "0.cells.png": Image.fromarray(instances.astype(np.uint8)),
        "empty.png": Image.new("L", (32, 32)),
        "segmentation/a.jpg": image,
        "seg_soft.png": picture(97).convert("L"),
    }


@pytest.mark.parametrize("name", masks_of(picture(0)))
def test_a_mask_stays_out_under_any_name(tmp_path, name):
    reading = with_table(tmp_path)
    with Image.open(tmp_path / "images/P1/0.png") as image:
        save(masks_of(image)[name], tmp_path / "images/P1" / name, quality=90)
    cohort = audit(reading)
    assert bags(cohort) == BAGS
    assert name in cohort.warnings[0]


def test_a_patient_with_nothing_but_masks_is_an_error(tmp_path):
    reading = with_table(tmp_path)
    for path in tmp_path.glob("images/P1/*"):
        save(Image.open(path).convert("L").point(lambda level: 255 * (level > 130)), path)
    assert "Some patients have only masks" in audit(reading).errors[0]


@pytest.mark.parametrize("bits", [8, 10, 12, 14])
def test_too_few_bits_in_a_file_that_does_not_say_so_are_refused(tmp_path, bits):
    reading = with_table(tmp_path)
    for path in tmp_path.glob("images/*/*.png"):
        values = np.asarray(Image.open(path)).astype("u2") << (bits - 8)
        tifffile.imwrite(path.with_suffix(".tif"), values, photometric="rgb")
        path.unlink()
    assert any("is nearly black" in error and "P3/1.tif" in error for error in audit(reading).errors)


@pytest.mark.parametrize("strays", [2, 5])
def test_stray_pictures_never_make_one_patient_of_several(tmp_path, strays):
    reading = lay_out(tmp_path, "{name}", LABELS[:2])
    for number in range(strays):
        save(picture(number), tmp_path / f"logo{number}.png")
    refused = list_patients(reading, "AB")
    assert refused.patients == ()
    assert re.search(r"logo0\.png.*--one-patient", refused.errors[0])
    assert bags(list_patients(reading, "AB", one_patient=True)) == [(tmp_path.name, "", 4 + strays)]


def test_a_hospitals_folder_is_not_taken_for_one_patient(tmp_path):
    reading = lay_out(tmp_path, "hospital {label}/{name}")
    assert "P0, P2, which could be patients" in list_patients(reading, ["ill", "well"]).errors[0]
    assert len(list_patients(Reading(tmp_path, id_pattern="^([^/]+)/"), ["ill", "well"]).patients) == 2


@pytest.mark.parametrize(
    ("folders", "other_encoder", "refused"),
    [
        (("features_uni_v1", "features_resnet50"), False, True),
        (("20x_256px_0px_overlap/features_uni", "10x_256px_0px_overlap/features_uni"), False, True),
        (("monday", "tuesday"), True, True),
        (("monday", "tuesday"), False, False),
        (("features_batch1", "features_batch2"), False, False),
        (("features_Lund", "features_Umea"), False, False),
    ],
)
def test_two_encoders_folders_are_refused_by_name_or_by_content(tmp_path, folders, other_encoder, refused):
    ids = [f"P{number}" for number in range(20)]
    feature_cohort(tmp_path, ids, place=lambda number: folders[number % 2])
    for number in range(1, 20, 2) if other_encoder else ():
        write_features(tmp_path / folders[1] / f"P{number}.h5", tokens(number, centre=1))
    errors = audit(Reading(tmp_path, features=True)).errors
    assert [folders[1].partition("/")[0] in error for error in errors] == [True] * refused


def test_a_feature_file_of_zeros_is_refused(tmp_path):
    feature_cohort(tmp_path, ["P0", "P1"])
    write_features(tmp_path / "P1.h5", np.zeros((16, 16)))
    assert "P1.h5" in audit(Reading(tmp_path, features=True)).errors[0]


def test_two_tables_that_disagree_are_refused(tmp_path):
    reading = with_table(tmp_path)
    workbook = Workbook()
    for row in [HEADER, ("P0", "B"), *LABELS[1:]]:
        workbook.active.append(row)
    workbook.save(tmp_path / "labels.xlsx")
    assert "give different labels to: P0" in audit(reading).errors[0]

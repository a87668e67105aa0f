import pytest

from raamil.cohort.audit import audit
from raamil.cohort.patients import Reading
from raamil.split import draw_split
from tests.cohorts import add_patients, list_patients, picture, save, with_stated_split, write_table

PATIENTS = [(f"pat{number:03d}", "AB"[number % 2], number) for number in range(14)]
LABELS = [(name, label) for name, label, _ in PATIENTS]


def lay_out(folder, pattern):
    paths = []
    for name, label, number in PATIENTS:
        for index in range(2):
            path = pattern.format(name=name, label=label, index=index)
            save(picture([number, index], number % 2), folder / path)
            paths.append((name, label, index, path))
    return paths


def nested(folder):
    lay_out(folder, "images/{name}/slide {index}/40x/a.PNG")
    write_table(folder / "labels.csv", ["patient_id", "label"], LABELS)
    return Reading(folder)


def no_images_level(folder):
    lay_out(folder, "{name}/{index}.tif")
    write_table(folder / "my cases.csv", ["patient_id", "label"], LABELS)
    return Reading(folder)


def class_folders(folder):
    lay_out(folder, "{label}/{name}/images/{index}.png")
    return Reading(folder)


def row_an_image(folder):
    rows = [(name, label, path.replace("/", "\\")) for name, label, _, path in lay_out(folder, "x/{index}/{name}.png")]
    write_table(folder / "labels.csv", ["patient", "label", "Image path"], rows)
    return Reading(folder)


def flat(folder):
    for *_, path in lay_out(folder, "{name}_{index}_2048.png"):
        (folder / path).with_suffix(".geojson").write_text("{}")
    write_table(folder.parent / "elsewhere.csv", ["patient_id", "label"], LABELS)
    return Reading(folder, folder.parent / "elsewhere.csv", id_pattern=r"^(.+)_\d+_\d+\.png$")


def flat_in_class_folders(folder):
    lay_out(folder, "{label}/{name}_{index}.png")
    return Reading(folder, id_pattern=r"(?P<patient>pat\d+)")


def clam(folder):
    rows = [(name, f"S{index}-{name}", label) for name, label, index, _ in lay_out(folder, "S{index}-{name}/0.png")]
    write_table(folder / "labels.csv", ["case_id", "slide_id", "label"], rows)
    return Reading(folder)


def messy(folder):
    lay_out(folder, "Images/{name}/{index}.BMP")
    for litter in (".DS_Store", "._0.png", "Thumbs.db", "notes.txt"):
        (folder / "Images/pat000" / litter).write_bytes(b"litter")
    (folder / "Images/pat001/loop").symlink_to(folder / "Images")
    rows = [f" {name} ;{label.lower() if number < 2 else label} " for name, label, number in reversed(PATIENTS)]
    (folder / "Labels.CSV").write_bytes(
        "\r\n".join(["Our cases", "", "Patient ID;Diagnosis", *rows, "Total;14"]).encode("utf-16")
    )
    return Reading(folder)


def table_over_class_folders(folder):
    class_folders(folder)
    write_table(folder / "labels.csv", ["patient_id", "label"], LABELS)
    return Reading(folder)


def paths_from_another_computer(folder):
    rows = [(name, label, f"D:/old/{path.upper()}") for name, label, _, path in lay_out(folder, "{name}/{index}.png")]
    write_table(folder / "labels.csv", ["patient", "label", "file"], rows)
    return Reading(folder)


def samples(folder):
    rows = [(name, f"{name}-{index}", label) for name, label, index, _ in lay_out(folder, "{name}-{index}/0.png")]
    write_table(folder / "cases.csv", ["Patient Code", "Sample ID", "label"], rows)
    write_table(folder / "results.csv", ["patient_id", "label", "prediction"], [("pat000", "B", "B")])
    return Reading(folder)


LAYOUTS = [
    table_over_class_folders,
    paths_from_another_computer,
    samples,
    nested,
    no_images_level,
    class_folders,
    row_an_image,
    flat,
    flat_in_class_folders,
    clam,
    messy,
]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_clean_cohorts_patients_labels_and_split(tmp_path, layout):
    clean = audit(Reading(add_patients(tmp_path / "clean", range(14), "AB")))
    reading = layout(tmp_path / "other")
    cohort = audit(reading)
    assert cohort.errors == []
    assert [(p.id, p.label, p.keys) for p in cohort.patients] == [(p.id, p.label, p.keys) for p in clean.patients]
    assert draw_split(cohort, 0) == draw_split(clean, 0)
    assert [(p.id, p.paths) for p in list_patients(reading, "AB").patients] == [
        (p.id, p.paths) for p in cohort.patients
    ]
    assert any("differ only in case" in warning for warning in cohort.warnings) == (layout is messy)


def small(folder, folders, rows, header=("patient_id", "label")):
    for number, name in enumerate(folders):
        save(picture(number), folder / "images" / name / "0.png")
    write_table(folder / "labels.csv", header, rows)
    return audit(Reading(folder))


def test_ids_are_text(tmp_path):
    cohort = small(tmp_path, ["007", "7", "NA"], [("007", 0), ("7", 1), ("NA", "1.0")])
    assert [(p.id, p.label, p.paths[0].parent.name) for p in cohort.patients] == [
        ("007", "0", "007"),
        ("7", "1", "7"),
        ("NA", "1", "NA"),
    ]


def test_an_id_that_became_a_number_matches_the_one_folder_that_fits(tmp_path):
    cohort = small(tmp_path, ["007", "008"], [("7", "A"), ("8.0", "B")])
    assert ([patient.id for patient in cohort.patients], cohort.errors) == (["007", "008"], [])
    assert '"7" as "007", "8.0" as "008"' in cohort.warnings[0]


@pytest.mark.parametrize(
    ("folders", "ids", "message"),
    [(["007", "07"], ["7"], "could be any of 007, 07"), (["007"], ["007", "7"], '"7" has no images')],
)
def test_an_id_is_never_guessed(tmp_path, folders, ids, message):
    assert message in small(tmp_path, folders, [(name, "A") for name in ids]).errors[0]


def test_listed_files_and_slides_are_never_swapped_for_whatever_is_in_the_folder(tmp_path):
    for column, lost in (("path", "/old/a/lost.png"), ("slide_id", "lost")):
        rows = [("a", "A", lost), ("b", "A", "kept")]
        cohort = small(tmp_path / column, ["a/excluded", "b/kept"], rows, ["id", "label", column])
        assert ([len(p.paths) for p in cohort.patients], len(cohort.errors)) == ([0, 1], 1)


def test_folders_that_fit_both_patients_and_slides_are_not_guessed(tmp_path):
    cohort = small(tmp_path, "12", [(1, 2, "A"), (2, 1, "B")], ["patient_id", "slide", "label"])
    assert "fit both" in cohort.errors[0]


def test_a_link_to_nowhere_is_an_error(tmp_path):
    reading = nested(tmp_path)
    (tmp_path / "images/pat000/slide 2").symlink_to(tmp_path / "unmounted")
    assert "slide 2 cannot be read" in audit(reading).errors[0]


def test_a_missing_file_in_a_path_table_and_a_patient_in_two_classes_are_errors(tmp_path):
    reading = row_an_image(tmp_path / "rows")
    (reading.data / "x/1/pat003.png").unlink()
    assert "row 9" in audit(reading).errors[0]
    reading = class_folders(tmp_path / "classes")
    save(picture(99), reading.data / "B/pat000/x.png")
    assert 'patient "pat000" is both A and B' in audit(reading).errors[0]


def test_a_file_that_the_pattern_misses_and_a_bad_pattern_are_errors(tmp_path):
    reading = flat(tmp_path / "flat")
    save(picture(99), reading.data / "overview.png")
    assert "overview.png" in audit(reading).errors[0]
    assert "not a regular expression" in audit(Reading(reading.data, reading.labels, id_pattern="(")).errors[0]


def test_split_fold_and_site_are_read_and_checked(tmp_path):
    rows = [
        ("a", "A", "Train", "2.0", "X"),
        ("b", "A", "test", "", "x"),
        ("c", "A", "later", "9", ""),
        ("d", "A", "holdout", "1", ""),
    ]
    cohort = small(tmp_path, "abcd", rows, ["id", "label", "split", "fold", "site"])
    cohort = with_stated_split(cohort, tmp_path)
    assert [(p.side, p.fold, p.site) for p in cohort.patients[:2]] == [("development", 2, "X"), ("holdout", None, "X")]
    for error, expected in zip(cohort.errors, ['split "later"', 'fold "9"', "hold-out and in a fold"], strict=True):
        assert expected in error


def test_what_predict_takes_for_one_patient_and_for_several(tmp_path):
    lay_out(tmp_path, "{name}/slide{index}/0.png")

    def bags(path, **options):
        return [(p.id, len(p.paths)) for p in list_patients(Reading(path), "AB", **options).patients]

    assert bags(tmp_path) == [(name, 2) for name, _ in LABELS]
    assert bags(tmp_path / "pat001", one_patient=True) == [("pat001", 2)]
    assert bags(tmp_path / "pat001/slide0") == [("slide0", 1)]
    assert bags(tmp_path / "pat001/slide0/0.png") == [("0", 1)]


def test_only_a_patients_empty_folder_among_class_folders_is_an_error(tmp_path):
    lay_out(tmp_path, "train/{label}/{name}/{index}.png")
    for innocent in ("notes", "train/A/pat000/rejected"):
        (tmp_path / innocent).mkdir()
    assert audit(Reading(tmp_path)).errors == []
    (tmp_path / "train/A/pat099").mkdir()
    assert 'patient "pat099" has no images' in audit(Reading(tmp_path)).errors[0]

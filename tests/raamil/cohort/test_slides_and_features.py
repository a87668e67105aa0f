import h5py
import numpy as np
import pytest

from raamil.cohort.audit import audit
from raamil.cohort.patients import Reading
from tests.cohorts import list_cohort, list_patients, write_table
from tests.slides import scan, write_slide

SLIDES = [(f"P{n // 2}", f"TCGA-{n}-DX1.0A{n}", "AB"[n // 2 % 2]) for n in range(8)]
BAGS = {f"P{n}": [f"TCGA-{m}-DX1.0A{m}" for m in (2 * n, 2 * n + 1)] for n in range(4)}


def touch(folder, pattern):
    for patient, slide, label in SLIDES:
        path = folder / pattern.format(patient=patient, slide=slide, label=label, odd=int(slide[-1]) % 2 * "odd")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def bags(cohort):
    assert cohort.errors == []
    return {patient.id: [path.stem for path in patient.paths] for patient in cohort.patients}


def write_features(path, seed=0, width=8, name="features", fill=None, **attributes):
    values = np.random.default_rng(seed).normal(size=(4, width))
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file[name] = values if fill is None else values * fill
        file["coords"] = [[0, 0], [0, 256], [256, 0], [256, 256]]
        file.attrs.update(attributes)


@pytest.mark.parametrize("suffix", ["", ".svs"])
@pytest.mark.parametrize("column", ["slide_id", "path"])
@pytest.mark.parametrize("place", ["", "slides/", "{label}/", "{patient}/", "{label}/{patient}/", "./{odd}/"])
@pytest.mark.parametrize("kind", [".svs", ".h5"])
def test_a_table_names_each_slide_wherever_it_lies(tmp_path, kind, place, column, suffix):
    touch(tmp_path, place + "{slide}" + kind)
    rows = [(patient, slide + suffix, label) for patient, slide, label in SLIDES]
    write_table(tmp_path / "labels.csv", ["case_id", column, "label"], rows)
    cohort = list_cohort(Reading(tmp_path, features=kind == ".h5"))
    assert (bags(cohort), cohort.warnings) == (BAGS, [])


def test_without_a_table_each_slide_is_a_patient_unless_a_folder_or_pattern_joins_them(tmp_path):
    touch(tmp_path / "flat", "{label}/{slide}.svs")
    cohort = list_cohort(Reading(tmp_path / "flat"))
    assert [(p.id, p.label) for p in cohort.patients] == [(slide, label) for _, slide, label in SLIDES]
    assert len(list_patients(Reading(tmp_path / "flat/A"), "AB").patients) == 4
    assert len(list_patients(Reading(tmp_path / "flat/A"), "AB", one_patient=True).patients) == 1
    touch(tmp_path / "nested", "{label}/{patient}/{slide}.ndpi")
    assert bags(list_cohort(Reading(tmp_path / "nested"))) == BAGS
    touch(tmp_path / "named", "{label}/{patient}_{slide}.svs")
    assert list(bags(list_cohort(Reading(tmp_path / "named", id_pattern=r"P\d")))) == list(BAGS)


def test_a_slides_parts_are_not_in_its_bag(tmp_path):
    for name in ("{slide}.mrxs", "{slide}/Slidedat.ini", "{slide}/preview.jpg"):
        touch(tmp_path, "{label}/{patient}/" + name)
    cohort = list_cohort(Reading(tmp_path))
    assert bags(cohort) == BAGS
    assert {path.suffix for patient in cohort.patients for path in patient.paths} == {".mrxs"}


def test_a_picture_with_its_slides_name_is_not_in_its_bag(tmp_path):
    section = scan(256, 0.5, [(10, 10, 120, 180)])
    slide = write_slide(tmp_path / "A/P0/s1.tif", section, 0.5)
    section.reduce(4).save(slide.with_suffix(".png"))
    assert audit(Reading(tmp_path)).patients[0].paths == (slide,)


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("cut", ["in the first level", "in the last level", "before the directory"])
def test_a_truncated_tiff_slide_is_an_error_and_neither_a_stray_file_nor_a_plain_image(tmp_path, cut):
    section = scan(256, 0.5, [(10, 10, 120, 180)])
    path = write_slide(tmp_path / "A/P0.tif", section, 0.5)
    write_slide(tmp_path / "B/P1.tif", scan(256, 0.5, [(90, 10, 220, 80)]), 0.5)
    if cut == "before the directory":
        section.save(path, compression="tiff_lzw")
    content = path.read_bytes()
    path.write_bytes(content[: -300 if cut == "in the last level" else len(content) // 2])
    (error,) = audit(Reading(tmp_path)).errors
    assert error.startswith(f'Patient "P0": {path}')


TREES = {
    "CLAM": ["pt_files/{slide}.pt", "h5_files/{slide}.h5", "patches/{slide}.h5", "masks/{slide}.jpg"],
    "TRIDENT": [
        "20x_256px_0px_overlap/features_uni_v1/{slide}.h5",
        "20x_256px_0px_overlap/slide_features_titan/{slide}.h5",
        "20x_256px_0px_overlap/patches/{slide}_patches.h5",
        "thumbnails/{slide}.jpg",
    ],
    "STAMP": ["ctranspath-7c998680/{slide}.h5"],
}


@pytest.mark.parametrize("tool", TREES)
def test_a_tools_tree_gives_each_slide_once_with_its_coordinates(tmp_path, tool):
    for pattern in TREES[tool]:
        touch(tmp_path, pattern)
    reading = Reading(tmp_path, features=True)
    assert bags(list_patients(reading, "AB")) == {slide: [slide] for _, slide, _ in SLIDES}
    write_table(tmp_path / "cases.csv", ["case_id", "slide_id", "label"], SLIDES)
    cohort = list_cohort(reading)
    assert (bags(cohort), cohort.warnings) == (BAGS, [])
    folders = {(path.parent.name, path.suffix) for patient in cohort.patients for path in patient.paths}
    assert folders <= {("h5_files", ".h5"), ("features_uni_v1", ".h5"), ("ctranspath-7c998680", ".h5")}


def test_many_folders_that_are_named_like_a_tools_are_patients(tmp_path):
    for number in range(12):
        for slide in ("left", "right"):
            write_features(tmp_path / "AB"[number % 2] / f"features_3fa{number}" / f"{slide}-{number}.h5")
    assert [len(bag) for bag in bags(list_cohort(Reading(tmp_path, features=True))).values()] == [2] * 12


def test_two_encoders_features_are_not_mixed(tmp_path):
    touch(tmp_path, "features_uni/{slide}.h5")
    touch(tmp_path, "features_conch/{slide}.h5")
    assert "features_conch, features_uni. Give --features one" in audit(Reading(tmp_path, features=True)).errors[0]
    assert "Give it as --features" in audit(Reading(tmp_path)).errors[0]


@pytest.mark.parametrize("suffix", ["", ".h5"])
def test_stamps_two_tables_are_joined(tmp_path, suffix):
    touch(tmp_path, "out/{slide}.h5")
    write_table(tmp_path / "clini.csv", ["PATIENT", "isMSIH"], sorted({(p, label) for p, _, label in SLIDES}))
    write_table(tmp_path / "slide.csv", ["PATIENT", "FILENAME"], [(p, slide + suffix) for p, slide, _ in SLIDES])
    for data, labels in ((tmp_path, None), (tmp_path / "out", tmp_path / "clini.csv")):
        assert bags(list_cohort(Reading(data, labels, label_column="isMSIH", features=True))) == BAGS


def test_faulty_feature_files_are_named_once_for_each_kind(tmp_path):
    faults = {"no": {"name": "other"}, "nan": {"fill": np.nan}, "wide": {"width": 9}, "alien": {"extractor": "conch"}}
    files = {f"{fault}{n}": options for fault, options in faults.items() for n in range(2)}
    files |= {f"good{n}": {"extractor": "uni"} for n in range(5)}
    for seed, (name, options) in enumerate(files.items()):
        write_features(tmp_path / "A" / f"{name}.h5", seed, **options)
    write_features(tmp_path / "B/flat.h5", fill=0)
    cohort = audit(Reading(tmp_path, features=True))
    expected = {"alien": '"conch"', "nan": "NaN", "no": 'no "features"', "wide": "width 9, and most files have 8"}
    *errors, constant = cohort.errors
    assert len(errors) == len(expected)
    for fault, words in expected.items():
        (error,) = (error for error in errors if f"/{fault}0.h5" in error)
        assert all(text in error for text in (f"{fault}0.h5", f"{fault}1.h5", words))
    good = next(patient.sources[0] for patient in cohort.patients if patient.id == "good0")
    assert (good.picture((0, 0, 1, 1)), good.count, good.width, good.extractor, good.placed) == (
        None,
        4,
        8,
        "uni",
        True,
    )
    assert "one value in every feature" in constant and "flat.h5" in constant


def test_the_real_feature_cohort_from_its_folder_or_its_files(real_cohorts):
    folder = real_cohorts / "tcga-breast-features"
    whole = list_cohort(Reading(folder, features=True))
    assert whole == list_cohort(Reading(folder / "pt_files", folder / "labels.csv", features=True))
    assert sum(map(len, bags(whole).values())) == len(list((folder / "pt_files").iterdir()))

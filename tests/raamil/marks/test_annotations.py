import gzip
import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from PIL import ExifTags, Image

from raamil.cohort.audit import audit
from raamil.cohort.patients import Reading
from raamil.errors import InputError
from raamil.marks.annotations import read_marks
from raamil.marks.qupath_frame import QuPathFrame
from raamil.sources.kinds import inspect_file
from tests.cohorts import add_patients

HEADER = "patient_id,image,x,y,cell_label\n"
POINT = {"type": "Point", "coordinates": [10, 20]}
SQUARE = {"type": "Polygon", "coordinates": [[[2, 3], [8, 3], [8, 9], [2, 9], [2, 3]]]}


@pytest.fixture
def cohort(tmp_path):
    return audit(Reading(add_patients(tmp_path / "cohort", range(12), ("ill", "well"))))


def marks(path, cohort, normal=(), positive=(), abnormal=()):
    names = {source.key: source.path.name for patient in cohort.patients for source in patient.sources}
    found = read_marks(path, cohort, normal, positive, abnormal_cells=abnormal).by_patient
    return {(patient, names[m.source], m.box, m.normal) for patient, own in found.items() for m in own}


def table(tmp_path, text, encoding="utf-8"):
    (tmp_path / "cells.csv").write_bytes(text.encode(encoding))
    return tmp_path / "cells.csv"


def rectangle(left, top, right, bottom):
    return {"type": "Polygon", "coordinates": [[[left, top], [right, top], [right, bottom], [left, bottom]]]}


def feature(geometry, classification=None, **properties):
    return {"type": "Feature", "geometry": geometry, "properties": {"classification": classification, **properties}}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (
            HEADER + "pat000,1.png,10.5,20,HSIL\npat001,0.png,3,4,Normal\npat002,1.png,,,\npat000,0.png,1,1,Unreviewed",
            "utf-8",
        ),
        (
            "Cells\r\nPatient ID;Image;X;Y;Cell label\r\nPAT000;1;10,5;20;HSIL\r\n\r\n"
            "pat001;0.PNG;3;4;normal \r\npat002;1.png",
            "utf-16",
        ),
        (
            "cell_label\ty\tx\timage\tpatient_id\n"
            "x\t20\t10.5\tpat000\\1.png\tpat000\nNORMAL\t4\t3\t0.png\tpat001\n\t\t\t1.png\tpat002",
            "utf-8-sig",
        ),
    ],
)
def test_a_table_as_people_save_it(tmp_path, cohort, text, encoding):
    assert marks(table(tmp_path, text, encoding), cohort) == {
        ("pat000", "1.png", (10.5, 20, 10.5, 20), False),
        ("pat001", "0.png", (3, 4, 3, 4), True),
        ("pat002", "1.png", None, False),
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEADER + "pat000,0.png,64,20,HSIL", "row 2.*lies outside.*scale or origin"),
        (HEADER + "pat000,0.png,nan,20,HSIL", "not clearly a number"),
        (HEADER + "pat000,0.png,,20,HSIL", "not clearly a number"),
        (HEADER + 'pat000,0.png,"1,024",20,HSIL', "not clearly a number"),
        (HEADER + "pat000,0.png,10,5,20,HSIL", "more cells than the header"),
        (HEADER + "pat000,0.png,1,2,HSIL\npat000,0.png,3,4,NA", "row 3.*missing value"),
        (HEADER + "pat000,7.png,1,2,HSIL", "does not name one file"),
        (HEADER + "pat000,,1,2,HSIL", "does not name one file"),
        (HEADER + "nobody,0.png,1,2,HSIL", "no usable mark.*nobody"),
        (HEADER + "pat000,0.png,1,2,Normal", "no usable mark"),
        (HEADER, "no usable mark"),
        ("patient_id,image,centre x,centre y,cell_label\npat000,0.png,1,2,HSIL", "no columns x and y"),
        ("patient_id,image,x,y,kind\npat000,0.png,1,2,Normal", "needs cell_label"),
        ("a,b\n1,2", "no table of cells"),
        (HEADER + "pat000,0.png,1,2,RBC\npat001,0.png,1,2,RBC\npat000,0.png,9,9,ring", '"RBC", "ring".*--normal-cells'),
        (HEADER + "pat000,0,1,2,RBC\npat001,0,1,2,RBC\npat002,0,1,2,RBC\npat003,0,1,2,RBC", "every diagnosis"),
        (HEADER + "pat000,0,1,2,\npat001,0,1,2,\npat002,0,1,2,\npat003,0,1,2,", "Unclassified.*every diagnosis"),
        (HEADER + "pat000,0.png,1,2,ill\npat000,0.png,9,9,well", 'abnormal: "well"'),
        (HEADER + "pat000,0.png,1,2,ill\npat000,0.png,9,9,blast", 'abnormal: "blast"'),
        (HEADER + "pat000,0.png,1,2,\npat000,0.png,9,9,not sure", 'abnormal: "not sure"'),
        (HEADER + "pat000,0.png,1,2,ill\npat000,0.png,1,2,Normal", "row 2 and .*row 3 call one cell"),
        (HEADER + "pat000,0.png,0.25,0.5,HSIL", "fractions"),
        ("patient_id,image,x,y,cell_label,suggested\npat000,0,1,2,artefact,yes", 'abnormal: "artefact"'),
        ("patient_id,image,x,y,cell_label,unit\npat000,0,1,2,HSIL,µm", "in pixels"),
        ("patient_id,image,Centroid X µm,Centroid Y µm,class\npat000,0,1,2,HSIL", "not microns"),
        ("patient_id,image,x,y,w,h,cell_label\npat000,0,1,2,5,5,HSIL", "corner or its centre"),
    ],
)
def test_what_cannot_be_placed_is_refused_with_its_cause(tmp_path, cohort, text, cause):
    with pytest.raises(InputError, match=cause):
        marks(table(tmp_path, text), cohort)


def test_strangers_and_abnormal_cells_of_negative_patients_are_named_and_left_out(tmp_path, cohort):
    path = table(tmp_path, HEADER + "pat000,0,1,2,LSIL\npat001,0,1,2,LSIL\npat003,0,1,2,NILM\nnobody,0,1,2,LSIL")
    assert {(m[0], m[3]) for m in marks(path, cohort, ["nilm"], ["ill"])} == {("pat000", False), ("pat003", True)}
    strangers, negatives = map(str, read_marks(path, cohort, ["NILM"], ["ill"]).caveats)
    assert ("nobody" in strangers, "pat001" in negatives, "pat003" in negatives) == (True, True, False)
    with pytest.raises(InputError, match=r'no cell .* has the class "NLIM"'):
        marks(path, cohort, ["NLIM"])


@pytest.mark.parametrize(
    "place",
    [
        "marks/pat000/0.geojson",
        "cohort/images/pat000/0.png.geojson",
        "marks/pat000/0.geojson.gz",
        "marks/pat000/0.geojson.zip",
        "marks/pat000/0.zip",
        "marks/pat000/0.json",
    ],
)
def test_geojson_as_qupath_writes_it(tmp_path, cohort, place):
    cell = feature(SQUARE, {"names": ["LSIL", "koilocyte"]}, objectType="cell") | {"nucleusGeometry": POINT}
    features = [
        feature({"type": "MultiPoint", "coordinates": [[1, 1], [15, 6]]}, {"name": "Normal", "colorRGB": -1}),
        feature(SQUARE),
        feature(rectangle(0, 0, 9, 10)),
        feature(rectangle(0, 0, 31, 31), "Field 1"),
        feature(rectangle(28, 28, 32, 32)),
        feature(rectangle(20, 20, 22, 22), "Ignore*"),
        feature(rectangle(24, 20, 26, 22)) | {"id": "PathCellObject"},
        feature(POINT | {"coordinates": [30, 30]}, objectType="detection"),
        feature(POINT | {"coordinates": [31, 31]}, "Unreviewed"),
        feature({"type": "Polygon", "coordinates": [[[0, 0], [32, 0], [32, 32]]]}, childObjects=[cell]),
    ]
    content, path = json.dumps({"type": "FeatureCollection", "features": features}).encode(), tmp_path / place
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("0.geojson", content)
    else:
        path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    found = marks(tmp_path / place.partition("/")[0], cohort)
    assert {mark[:2] for mark in found} == {("pat000", "0.png")}
    boxes = {((1, 1, 1, 1), True), ((15, 6, 15, 6), True), ((2, 3, 8, 9), False), ((10, 20, 10, 20), False)}
    assert {mark[2:] for mark in found} == boxes


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("0.geojson", json.dumps([feature(POINT)]), "may belong to"),
        ("pat000/9.geojson", json.dumps(feature(POINT)), "does not name one file"),
        ("pat000/0.geojson", '{"features": [', "cannot be read as GeoJSON"),
        ("pat000/0.geojson", "[3]", "cannot be read as GeoJSON"),
        ("pat000/0.json", '{"shapes": []}', "0.json cannot be read as GeoJSON"),
        ("pat000/0.xml", "<ASAP_Annotations/>", "0.xml is in the format XML"),
    ],
)
def test_geojson_that_has_no_one_image_or_is_broken_is_refused(tmp_path, cohort, name, content, cause):
    (tmp_path / "marks/pat000").mkdir(parents=True)
    (tmp_path / "marks" / name).write_text(content)
    with pytest.raises(InputError, match=cause):
        marks(tmp_path / "marks", cohort)


def test_an_id_that_became_a_number_keeps_its_marks(tmp_path, cohort):
    numbered = [replace(patient, id=name) for patient, name in zip(cohort.patients, ["007", "100000"], strict=False)]
    path = table(tmp_path, HEADER + "7,0.png,1,2,HSIL\n1e+05,0.png,1,2,HSIL")
    assert {patient for patient, *_ in marks(path, replace(cohort, patients=tuple(numbered)))} == {"007", "100000"}


@pytest.mark.parametrize(
    ("classes", "flags", "normal"),
    [
        (["Positive", "Tumor", "Negative"], {}, ["Negative"]),
        (["blast", "", "Normal"], {}, ["Normal"]),
        (["ill", "well"], {"positive": ["ill"]}, ["well"]),
        (["blast", "RBC", "platelet"], {"abnormal": ["Blast"]}, ["RBC", "platelet"]),
        (["blast", "RBC", "ring"], {"normal": ["RBC"]}, ["RBC"]),
        (["Negative", "Positive"], {"normal": ["Positive"], "abnormal": ["Negative"]}, ["Positive"]),
    ],
)
def test_a_class_is_of_the_kind_that_is_stated(tmp_path, cohort, classes, flags, normal):
    path = table(tmp_path, HEADER + "\n".join(f"pat000,0,{x},9,{name}" for x, name in enumerate(classes)))
    found = {classes[int(box[0])]: is_normal for _, _, box, is_normal in marks(path, cohort, **flags)}
    assert found == {name: name in normal for name in classes}


def test_with_both_flags_a_third_class_is_asked_about(tmp_path, cohort):
    path = table(tmp_path, HEADER + "pat000,0,1,9,blast\npat000,0,9,9,RBC\npat000,0,19,9,ring")
    with pytest.raises(InputError, match='abnormal: "ring"'):
        marks(path, cohort, normal=["RBC"], abnormal=["blast"])


def test_the_description_says_how_each_class_was_read(tmp_path, cohort):
    path = table(tmp_path, HEADER + "pat000,0,1,9,blast\npat000,0,9,9,Negative\npat000,0,19,9,Ignore*")
    expected = "Abnormal classes: blast. Normal classes: Negative. Left out: Ignore*."
    assert read_marks(path, cohort, (), ()).description.endswith(expected)


def test_a_later_round_replaces_only_the_answers_on_its_cells(tmp_path, cohort):
    first = table(tmp_path, HEADER + "pat000,0,5,5,ill\npat000,0,20,20,ill")
    second = tmp_path / "marks/pat000/0.geojson"
    second.parent.mkdir(parents=True)
    second.write_text(json.dumps(feature(SQUARE, "Normal")))
    rounds = [first, tmp_path / "marks"]
    assert {mark[2:] for mark in marks(rounds, cohort)} == {((2, 3, 8, 9), True), ((20, 20, 20, 20), False)}
    assert {mark[2:] for mark in marks(rounds[::-1], cohort)} == {((5, 5, 5, 5), False), ((20, 20, 20, 20), False)}


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_box_in_qupath_holds_the_same_pixels_under_any_exif_turn(tmp_path, orientation, suffix):
    stored = np.zeros((30, 50, 3), np.uint8)
    stored[4:9, 10:22] = 255
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(stored).save(tmp_path / f"field{suffix}", exif=exif)
    source = inspect_file(tmp_path / f"field{suffix}")
    upright = source.picture((0, 0, *source.size)).getbbox()
    assert QuPathFrame(source).from_qupath((10, 4, 22, 9)) == upright
    assert QuPathFrame(source).to_qupath(upright) == (10, 4, 22, 9)


def test_marks_that_crowd_where_microns_would_are_asked_about(tmp_path, cohort):
    def scanned(patient):
        return replace(patient, sources=tuple(replace(s, size=(4000, 4000), mpp=0.25) for s in patient.sources))

    def written(scale, unit=""):
        rows = [f"pat00{n % 2 * 2},0,{n * 400 * scale:g},{n * 300 * scale:g},HSIL,{unit}" for n in range(1, 10)]
        return table(tmp_path, "\n".join(["patient_id,image,x,y,cell_label,unit", *rows]))

    slides = replace(cohort, patients=tuple(map(scanned, cohort.patients)))
    assert len(marks(written(1), slides)) == len(marks(written(0.25, "px"), slides)) == 9
    with pytest.raises(InputError, match="microns"):
        marks(written(0.25), slides)


def test_geojson_whose_compressed_data_is_damaged_is_refused(tmp_path, cohort):
    path = tmp_path / "marks/pat000/0.geojson.gz"
    path.parent.mkdir(parents=True)
    path.write_bytes(gzip.compress(b"[]")[:10] + b"\xff" * 20)
    with pytest.raises(InputError, match=r"0\.geojson\.gz cannot be read as GeoJSON"):
        marks(tmp_path / "marks", cohort)

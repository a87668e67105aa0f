import gzip
import json
import zipfile
from dataclasses import replace

import pytest

from raamil.cohort.audit import audit
from raamil.cohort.patients import Reading
from raamil.errors import InputError
from raamil.marks.annotations import read_marks
from tests.cohorts import add_patients

HEADER = "patient_id,image,x,y,cell_label\n"
POINT = {"type": "Point", "coordinates": [10, 20]}
SQUARE = {"type": "Polygon", "coordinates": [[[2, 3], [8, 3], [8, 9], [2, 9], [2, 3]]]}


@pytest.fixture
def cohort(tmp_path):
    return audit(Reading(add_patients(tmp_path / "cohort", range(12), ("ill", "well"))))


def marks(path, cohort, normal=(), positive=()):
    names = {source.key: source.path.name for patient in cohort.patients for source in patient.sources}
    found = read_marks(path, cohort, normal, positive).by_patient
    return {(patient, names[m.source], m.box, m.normal) for patient, own in found.items() for m in own}


def table(tmp_path, text, encoding="utf-8"):
    (tmp_path / "cells.csv").write_bytes(text.encode(encoding))
    return tmp_path / "cells.csv"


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
        (HEADER + "pat000,0.png,1,2,RBC\npat001,0.png,1,2,RBC\npat000,0.png,9,9,ring", '--normal-cells "RBC"'),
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
    ],
)
def test_geojson_as_qupath_writes_it(tmp_path, cohort, place):
    cell = feature(SQUARE, {"names": ["LSIL", "sure"]}, objectType="cell") | {"nucleusGeometry": POINT}
    features = [
        feature({"type": "MultiPoint", "coordinates": [[1, 1], [5, 6]]}, {"name": "Normal", "colorRGB": -1}),
        feature(SQUARE),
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
    boxes = {((1, 1, 1, 1), True), ((5, 6, 5, 6), True), ((2, 3, 8, 9), False), ((10, 20, 10, 20), False)}
    assert {mark[2:] for mark in found} == boxes


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("0.geojson", json.dumps([feature(POINT)]), "may belong to"),
        ("pat000/9.geojson", json.dumps(feature(POINT)), "does not name one file"),
        ("pat000/0.geojson", '{"features": [', "cannot be read as GeoJSON"),
        ("pat000/0.geojson", "[3]", "cannot be read as GeoJSON"),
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

"""Reading marked cells: from a table, or from QuPath's GeoJSON. Nothing here knows the cohort."""

import gzip
import json
import re
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from raamil.cohort.findings import grouped
from raamil.cohort.label_table import read_table, roles_of
from raamil.errors import InputError, refuse_errors
from raamil.marks.qupath_frame import Rectangle
from raamil.tables.values import Numbers, class_key, plain, words_in

MOST_BYTES = 256 * 2**20
"""Of one GeoJSON file, unpacked."""
_GEOJSON = re.compile(r"(.+?)(\.(geo)?json(\.gz|\.zip)?|\.zip)", re.IGNORECASE)
_COLUMNS = {
    "patient": ("patientid", "patient", "caseid", "id"),
    "image": ("image", "file", "filename", "slide"),
    "x": ("x",),
    "y": ("y",),
    "label": ("celllabel", "label", "class", "classification"),
    "suggested": ("suggested",),
    "unit": ("unit", "units"),
}
_OF_POSITIONS = {"x", "left", "bbox", "centroid", "coordinates", "geometry"}
UNCLASSIFIED = "Unclassified"
EVIDENCE = "raamil evidence"
"""The measurement that a region takes to QuPath, and by which it is known when it comes back."""


@dataclass(frozen=True)
class Annotation:
    where: str
    """As a message begins."""
    patient: str
    image: str
    """Empty where the patient has only one."""
    box: Rectangle | None
    label: str
    suggested: bool = False
    from_page: bool = False
    """The review page asks for a class only where the cell is abnormal."""
    unit_stated: bool = True


def is_ignored(label: str) -> bool:
    """QuPath ignores a class that ends in an asterisk."""
    return class_key(label) == "unreviewed" or label.endswith("*")


def read_cells(path: Path, encoding: str | None) -> list[Annotation]:
    table = read_table(path, encoding, lambda cells: roles_of(cells, _COLUMNS).keys() > {"patient"})
    if table is None:
        raise InputError(f"{path} is no table of cells. Its columns should be patient_id, image, x, y and cell_label.")
    columns = {role: indices[0] for role, indices in roles_of(table.headers, _COLUMNS).items()}
    _check_header(path, table.headers, columns)
    refuse_errors(grouped(table.errors))
    return [_row(f"{path}, row {number}", cells, columns) for number, cells in table.rows]


def _check_header(path: Path, header: list[str], columns: dict[str, int]) -> None:
    names = list(map(plain, header))
    if "label" not in columns or ("x" in columns) != ("y" in columns):
        raise InputError(f"{path} lacks a column. It needs cell_label, and both x and y or neither.")
    has_pair = any("x" in name and name.replace("x", "y", 1) in names for name in names)
    if "x" not in columns and (has_pair or _OF_POSITIONS.intersection(words_in(" ".join(header)))):
        raise InputError(f"{path} has no columns x and y. Give the cells' centres those names, in pixels, not microns.")
    if "x" in columns and ({"w", "h"} <= set(names) or {"width", "height"} <= set(names)):
        raise InputError(
            f"{path} has a width and a height, so x and y may be a box's corner or its centre. Give the cells' "
            "centres, and delete those two columns."
        )
    if repeated := [header[column] for column in columns.values() if names.count(names[column]) > 1]:
        raise InputError(f'{path} has the column "{repeated[0]}" twice. Delete or rename one.')


def _row(where: str, cells: list[str], columns: dict[str, int]) -> Annotation:
    given = dict.fromkeys(_COLUMNS, "") | {role: cells[column] for role, column in columns.items()}
    box = None
    if given["x"] or given["y"]:
        if re.fullmatch(r"[μumn]m|micro.*|%|percent", class_key(given["unit"])):
            raise InputError(f'{where}: the unit is "{given["unit"]}". Give x and y in pixels at full resolution.')
        x, y = (_pixels(where, given[name]) for name in "xy")
        box = (x, y, x, y)
    suggested = given["suggested"].casefold() not in ("", "no", "false", "0")
    label = given["label"] or UNCLASSIFIED
    unit_stated = suggested or bool(given["unit"])
    return Annotation(where, given["patient"], given["image"], box, label, suggested, suggested, unit_stated)


def _pixels(where: str, text: str) -> float:
    if (number := Numbers().read(text)) is not None:
        return number
    raise InputError(f'{where}: "{text}" is not clearly a number of pixels. Write x and y as 1024 or 1024.5.')


def geojson_stem(path: Path) -> str | None:
    """The name of a GeoJSON file without its suffixes. ``None`` for any other file."""
    found = _GEOJSON.fullmatch(path.name)
    return found[1] if found else None


def read_geojson(path: Path, patient: str, image: str) -> list[Annotation]:
    """What a person drew or classified. An outline stands for its rectangle, and a frame gets an ignored class."""
    try:
        objects = [
            (Annotation(str(path), patient, image, box, label or UNCLASSIFIED, suggested), bool(label) or drawn)
            for geometry, label, suggested, drawn in _objects(json.loads(_unpacked(path)))
            for box in _boxes(geometry)
        ]
    except Exception as error:  # A damaged archive, or JSON of another shape, raises many kinds of error.
        raise InputError(
            f"{path} cannot be read as GeoJSON ({type(error).__name__}: {error}). "
            "In QuPath, use File > Export objects as GeoJSON."
        ) from None
    marks = [each for each, is_mark in objects if is_mark]
    all_boxes = _sorted_boxes([each for each, _ in objects])
    marks_boxes = _sorted_boxes(marks)
    for index, mark in enumerate(marks):
        if _within(mark, all_boxes) if mark.label == UNCLASSIFIED else _within(mark, marks_boxes) > 1:
            marks[index] = replace(mark, label=f"Frame ({mark.label})*")
    return marks


def _sorted_boxes(objects: Sequence[Annotation]) -> np.ndarray:
    boxes = {each.box for each in objects if each.box and not is_ignored(each.label)}
    return np.array(sorted(boxes), order="F").reshape(-1, 4)


def _within(outline: Annotation, boxes: np.ndarray) -> int:
    """How many other boxes it holds."""
    box = np.array(outline.box)
    near = boxes[boxes[:, 0].searchsorted(box[0]) : boxes[:, 0].searchsorted(box[2], "right")]
    return int(((near[:, 1] >= box[1]) & (near[:, 2:] <= box[2:]).all(axis=1) & (near != box).any(axis=1)).sum())


def _unpacked(path: Path) -> bytes:
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if name.rpartition("/")[2][:1] not in ("", ".")]
            if len(names) != 1:
                raise ValueError(f"it is a ZIP archive of {len(names)} files: unpack it, and give the folder")
            with archive.open(names[0]) as file:
                content = file.read(MOST_BYTES + 1)
    else:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as packed:
            content = packed.read(MOST_BYTES + 1)
    if len(content) > MOST_BYTES:
        raise ValueError(f"it is over {MOST_BYTES >> 20} MiB: export only the cells that were classified")
    return content


def _objects(document: Any) -> Iterator[tuple[Any, str, bool, bool]]:
    """Each one's geometry and class, whether raamil suggested it, and whether a person drew it."""
    for feature in document if isinstance(document, list) else document.get("features", [document]):
        properties = feature.get("properties") or {}
        label = properties.get("classification") or properties.get("class") or properties.get("label") or ""
        if isinstance(label, str) and label.startswith("{"):  # As GIS libraries save an object.
            label = json.loads(label)
        if isinstance(label, dict):
            label = label.get("name") or ": ".join(label["names"])
        kind = properties.get("objectType") or properties.get("object_type") or str(feature.get("id"))
        drawn = not re.fullmatch(r"(path)?(detection|cell|tile|tma_?core|root)(object)?", kind.lower())
        suggested = EVIDENCE in str(properties.get("measurements"))  # An object, or before QuPath 0.4 a list.
        children = properties.get("childObjects") or []
        if label or not children:
            yield feature.get("nucleusGeometry") or feature["geometry"], str(label).strip(), suggested, drawn
        yield from _objects(children)


def _boxes(geometry: Any) -> Iterator[Rectangle]:
    if geometry["type"] == "GeometryCollection":
        for part in geometry["geometries"]:
            yield from _boxes(part)
        return
    parts = geometry["coordinates"] if geometry["type"].startswith("Multi") else [geometry["coordinates"]]
    for part in parts:
        points = np.atleast_2d(np.array(part[0] if geometry["type"].endswith("Polygon") else part, float))[:, :2]
        (left, top), (right, bottom) = points.min(axis=0).tolist(), points.max(axis=0).tolist()
        yield left, top, right, bottom

"""Reading marked cells: from a table, or from QuPath's GeoJSON. Nothing here knows the cohort."""

import gzip
import json
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from raamil.errors import InputError
from raamil.tables.spreadsheets import read_sheets
from raamil.tables.values import Numbers, plain

MOST_BYTES = 256 * 2**20
"""Of one GeoJSON file, unpacked."""
GEOJSON = (".geojson", ".geojson.gz", ".geojson.zip")
_COLUMNS = {
    "patient": ("patientid", "patient", "caseid", "id"),
    "image": ("image", "file", "filename", "slide"),
    "x": ("x",),
    "y": ("y",),
    "label": ("celllabel", "label", "class", "classification"),
    "suggested": ("suggested",),
}
EVIDENCE = "raamil evidence"
"""The measurement that a region takes to QuPath, and by which it is known when it comes back."""
_HEADER_ROWS = 50


@dataclass(frozen=True)
class Annotation:
    where: str
    """As a message begins."""
    patient: str
    image: str
    """Empty where the patient has only one."""
    box: tuple[float, float, float, float] | None
    label: str
    suggested: bool = False


def read_table(path: Path, encoding: str | None) -> list[Annotation]:
    for sheet in read_sheets(path, encoding):
        for _, header in islice(sheet.rows, _HEADER_ROWS):
            names = list(map(plain, header))
            found = {
                role: next((names.index(s) for s in known if s in names), None) for role, known in _COLUMNS.items()
            }
            columns = {role: column for role, column in found.items() if column is not None}
            if "patient" not in columns or len(columns) == 1:
                continue
            if "label" not in columns or ("x" in columns) != ("y" in columns):
                raise InputError(f"{path} lacks a column. It needs cell_label, and both x and y or neither.")
            others = [name for column, name in enumerate(header) if name and column not in columns.values()]
            if "x" not in columns and any(
                plain(name).strip("0123456789")[-1:] == "x" or plain(name)[:1] == "x" for name in others
            ):
                raise InputError(f"{path} has no columns x and y. Give the cells' centres, in pixels, those names.")
            if repeated := [header[column] for column in columns.values() if names.count(names[column]) > 1]:
                raise InputError(f'{path} has the column "{repeated[0]}" twice. Delete or rename one.')
            rows = [_row(f"{path}, row {n}", cells, columns, len(header)) for n, cells in sheet.rows if cells != header]
            if sheet.faults:
                raise InputError(f"{path}, {sheet.faults[0]}")
            return rows
    raise InputError(f"{path} is no table of cells. Its columns should be patient_id, image, x, y and cell_label.")


def _row(where: str, cells: list[str], columns: dict[str, int], width: int) -> Annotation:
    if any(cells[width:]):
        raise InputError(f"{where} has more cells than the header. Put quotes around a value that holds a comma.")
    own = dict.fromkeys(_COLUMNS, "") | {role: cells[n] for role, n in columns.items() if n < len(cells)}
    box = None
    if own["x"] or own["y"]:
        x, y = (_pixels(where, own[name]) for name in "xy")
        box = (x, y, x, y)
    suggested = own["suggested"].casefold() not in ("", "no", "false", "0")
    return Annotation(where, own["patient"], own["image"], box, own["label"], suggested)


def _pixels(where: str, text: str) -> float:
    if (number := Numbers().read(text)) is not None:
        return number
    raise InputError(f'{where}: "{text}" is not clearly a number of pixels. Write x and y as 1024 or 1024.5.')


def stem_of(path: Path) -> str | None:
    """The name of a GeoJSON file without its suffixes. ``None`` for any other file."""
    return next((path.name[: -len(suffix)] for suffix in GEOJSON if path.name.lower().endswith(suffix)), None)


def read_geojson(path: Path, patient: str, image: str) -> list[Annotation]:
    """An outline stands for the rectangle around it."""
    try:
        return [
            Annotation(str(path), patient, image, box, label, suggested)
            for geometry, label, suggested in _marked(json.loads(_unpacked(path)))
            for box in _boxes(geometry)
        ]
    except (
        OSError,
        EOFError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RecursionError,
        zipfile.BadZipFile,
    ) as error:
        raise InputError(
            f"{path} cannot be read as GeoJSON ({error}). In QuPath, use File > Export objects as GeoJSON."
        ) from None


def _unpacked(path: Path) -> bytes:
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive, archive.open(archive.namelist()[0]) as file:
            content = file.read(MOST_BYTES + 1)
    else:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as packed:
            content = packed.read(MOST_BYTES + 1)
    if len(content) > MOST_BYTES:
        raise ValueError(f"it is over {MOST_BYTES >> 20} MiB: export only the cells that were classified")
    return content


def _marked(document: Any) -> Iterator[tuple[Any, str, bool]]:
    """What a person drew or classified. A cell that was only detected is no mark, nor is a frame around others."""
    for feature in document if isinstance(document, list) else document.get("features", [document]):
        properties = feature.get("properties") or {}
        label, children = properties.get("classification") or "", properties.get("childObjects") or []
        if isinstance(label, dict):
            label = label.get("name") or ": ".join(label["names"])
        kind = properties.get("objectType") or properties.get("object_type") or "annotation"
        if label or (kind == "annotation" and not children):
            suggested = EVIDENCE in str(properties.get("measurements"))  # An object, or before QuPath 0.4 a list.
            yield feature.get("nucleusGeometry") or feature["geometry"], label, suggested
        yield from _marked(children)


def _boxes(geometry: Any) -> Iterator[tuple[float, float, float, float]]:
    if geometry["type"] == "GeometryCollection":
        for part in geometry["geometries"]:
            yield from _boxes(part)
        return
    parts = geometry["coordinates"] if geometry["type"].startswith("Multi") else [geometry["coordinates"]]
    for part in parts:
        points = np.atleast_2d(np.array(part[0] if geometry["type"].endswith("Polygon") else part, float))[:, :2]
        (left, top), (right, bottom) = points.min(axis=0).tolist(), points.max(axis=0).tolist()
        yield left, top, right, bottom

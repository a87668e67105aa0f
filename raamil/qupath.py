"""A patient's regions as GeoJSON that QuPath imports. ``marks/annotation_files.py`` reads the answers back."""

import json
from typing import Any

from raamil.cohort.patients import Patient
from raamil.ensemble import Prediction
from raamil.marks.annotation_files import EVIDENCE
from raamil.marks.annotations import geojson_names
from raamil.marks.qupath_frame import QuPathFrame, Rectangle

_UNREVIEWED = {"name": "Unreviewed", "color": [255, 200, 0]}
"""QuPath refuses a class that has no colour."""


def qupath_files(patient: Patient, prediction: Prediction, count: int) -> dict[str, bytes]:
    """A file for each source that has a region with a place."""
    names = geojson_names(patient)
    features: dict[str, list[Any]] = {}
    for rank, region in enumerate(prediction.regions(count), 1):
        source = patient.sources[region.source]
        if region.box is not None:
            geometry = {"type": "Polygon", "coordinates": [_ring(QuPathFrame(source).to_qupath(region.box))]}
            properties = {
                "objectType": "annotation",
                "name": f"Region {rank}",
                "classification": _UNREVIEWED,
                "measurements": {EVIDENCE: round(region.heat, 4)},
            }
            feature = {"type": "Feature", "geometry": geometry, "properties": properties}
            features.setdefault(f"{names[source]}.geojson", []).append(feature)
    return {
        name: json.dumps({"type": "FeatureCollection", "features": regions}).encode()
        for name, regions in features.items()
    }


def _ring(box: Rectangle) -> list[tuple[float, float]]:
    left, top, right, bottom = box
    return [(left, top), (right, top), (right, bottom), (left, bottom), (left, top)]

"""The review page: new patients, the most urgent first, for a reader who runs no commands.

It is one file, which needs no network and runs no script.
"""

import io
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex
from PIL import Image

from raamil import heatmaps
from raamil.cohort.patients import Patient
from raamil.ensemble import Ensemble, Prediction
from raamil.images.evidence import Evidence, relative, scale_top, top_regions
from raamil.images.positions import Box
from raamil.sources.source import Source
from raamil.stats.decisions import Decision
from search.reporting.model_words import maps_note
from search.reporting.rendering import render

MAP_SIDE, REGION_SIDE = 320, 448
"""In pixels. A larger region is cut down to its middle, and never shrunk."""
MANY_PATIENTS = 150
"""Past this, each has fewer pictures, so that the page stays light."""


@dataclass(frozen=True)
class ShownMap:
    name: str
    picture: bytes | None
    """A feature file has none."""
    attention: bytes


@dataclass(frozen=True)
class ShownRegion:
    name: str
    box: Box | None
    row: int
    heat: float
    picture: bytes | None


@dataclass(frozen=True)
class ShownPatient:
    """A patient as the page shows them."""

    patient: Patient
    label: str
    agreement: float
    coverage: float
    decision: Decision
    trained_on: bool
    top: float
    maps: Sequence[ShownMap]
    regions: Sequence[ShownRegion]

    @property
    def likeliest(self) -> str:
        """The class with the highest calibrated probability, which need not be ``label``."""
        return max(self.decision.calibrated, key=self.decision.calibrated.__getitem__)


def illustrate(patient: Patient, prediction: Prediction, *, trained_on: bool, patients: int) -> ShownPatient:
    """``patients`` is how many the page will have."""
    assert prediction.decision is not None
    maps_shown, regions_shown = (3, 4) if patients <= MANY_PATIENTS else (1, 2)
    evidence = prediction.shown
    heats = relative(evidence)
    top = scale_top(heats)
    placed = [source for source, each in enumerate(heats) if each.frame.box is not None]
    placed.sort(key=lambda source: -heats[source].peak)
    maps = [_map(patient.sources[n], heats[n], top) for n in placed[:maps_shown]]

    regions = []
    for region in top_regions(evidence, 0 if prediction.decision.status == "blank" else regions_shown):
        source = patient.sources[region.source]
        box = region.box and _middle(region.box)
        picture = _jpeg(source.picture(box), 85) if box and source.has_pixels else None
        regions.append(ShownRegion(source.path.name, box, region.row, region.heat, picture))
    return ShownPatient(
        patient,
        prediction.label,
        prediction.agreement,
        prediction.coverage,
        prediction.decision,
        trained_on,
        top,
        maps,
        regions,
    )


def review_page(
    cases: Sequence[ShownPatient],
    missing: Sequence[str],
    ensemble: Ensemble,
    model: Mapping[str, Any],
    measured: Sequence[str],
) -> bytes:
    """``missing`` says who has no result, and why. ``model`` is the registered model's metadata."""
    grades, decisions = model.get("class_order", []), ensemble.decisions
    assert decisions is not None
    ordered = sorted(cases, key=lambda case: (*_urgency(case.decision, grades), case.patient.id))
    return render(
        "review.html",
        cases=ordered,
        missing=missing,
        model=model,
        measured=measured,
        point=decisions.operating_point,
        maps_note=maps_note(ensemble.blend.partners, ensemble.blend.regions_from),
        grades=grades,
        classes=grades or decisions.classes,
        statuses=Counter(case.decision.status for case in cases),
        referred=sum(case.decision.status == "ok" and bool(case.decision.refer) for case in cases),
        scale=[to_hex(colour) for colour in colormaps[heatmaps.COLOURS](np.linspace(0, 1, 9))],
        today=date.today().isoformat(),
    )


def _urgency(decision: Decision, grades: Sequence[str]) -> tuple[bool, float]:
    """Lowest first. Nothing is ruled out for a patient who is not ``ok``, so they come before all others."""
    if decision.risk is not None:
        need = decision.risk
    elif grades:
        need = sum(grade * decision.calibrated[name] for grade, name in enumerate(grades))
    else:
        need = 1 - max(decision.calibrated.values())
    return decision.status == "ok", -need


def _map(source: Source, heat: Evidence, top: float) -> ShownMap:
    picture, grid = heatmaps.drawn(source, heat, MAP_SIDE)
    plain = _jpeg(picture, 75) if source.has_pixels else None
    return ShownMap(source.path.name, plain, _jpeg(heatmaps.overlay(picture, grid, top), 65))


def _middle(box: Box) -> Box:
    left, top, right, bottom = box
    left += max(right - left - REGION_SIDE, 0) // 2
    top += max(bottom - top - REGION_SIDE, 0) // 2
    return left, top, min(right, left + REGION_SIDE), min(bottom, top + REGION_SIDE)


def _jpeg(image: Image.Image, quality: int) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality, optimize=True, comment=b"")
    return buffer.getvalue()

"""Assembling the page. It is one file, which needs no server and makes no request."""

import base64
import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from importlib.resources import files
from typing import Any

from markupsafe import Markup

from raamil.cohort.patients import Patient
from raamil.ensemble import Ensemble
from raamil.files import fingerprint
from search.reporting.model_words import maps_note
from search.reporting.rendering import render
from search.reporting.review.gallery import Gallery, ShownRegion
from search.reporting.review.verdicts import Verdict

_SCRIPTS = ("review_answers.js", "review.js")


@dataclass(frozen=True)
class Entry:
    """A patient as the page shows them."""

    patient: Patient
    verdict: Verdict
    calibrated: Mapping[str, float] = field(default_factory=dict)
    gallery: Gallery = field(default_factory=Gallery)
    trained_on: bool = False

    @cached_property
    def key(self) -> str:
        """What the browser keeps this patient's answers under. It depends on no other patient."""
        return fingerprint([self.patient.id, self.patient.keys])[:16]

    def key_of(self, region: ShownRegion) -> str:
        return f"{self.key} {fingerprint([region.image, region.centre])[:8]} mark"


@dataclass(frozen=True)
class About:
    """What the page says beside its patients."""

    name: str
    """The page's file name. With the model, it tells its answers from another's."""
    model: Mapping[str, Any]
    """The registered model's metadata."""
    measured: Sequence[str]
    faults: Sequence[str]
    """Errors that are no one patient's."""
    typical: Mapping[str, Sequence[ShownRegion]]
    """By class."""


def review_page(entries: Sequence[Entry], ensemble: Ensemble, about: About) -> bytes:
    assert ensemble.decisions is not None
    ordered = sorted(entries, key=lambda entry: (entry.verdict.urgency, entry.patient.id))
    script = "\n".join((files("search.reporting") / "templates" / name).read_text("utf-8") for name in _SCRIPTS)
    return render(
        "review.html",
        entries=ordered,
        about=about,
        page_id=fingerprint([about.name, about.model["study_id"], about.model["trial"]])[:16],
        point=ensemble.decisions.operating_point,
        maps_note=maps_note(ensemble.blend.partners, ensemble.blend.regions_from),
        classes=about.model.get("class_order") or ensemble.classes,
        verdicts=Counter(entry.verdict.words for entry in ordered),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        today=date.today().isoformat(),
    )

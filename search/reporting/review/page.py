"""Assembling the page. It is one file, which needs no server and makes no request."""

import base64
import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from importlib.resources import files
from typing import Any

from markupsafe import Markup

from raamil.cohort.patients import Patient
from raamil.ensemble import Ensemble, Prediction
from raamil.files import fingerprint
from search.reporting.rendering import render
from search.reporting.review.gallery import Gallery, ShownRegion
from search.reporting.review.verdicts import Verdict

_SCRIPTS = ("review_answers.js", "review.js")


@dataclass(frozen=True)
class Entry:
    """A patient as the page shows them."""

    patient: Patient
    verdict: Verdict
    prediction: Prediction | None = None
    gallery: Gallery = field(default_factory=Gallery)
    trained_on: bool = False

    @cached_property
    def key(self) -> str:
        """What the browser keeps this patient's answers under. It depends on no other patient."""
        return fingerprint([self.patient.id, self.patient.keys])[:16]

    def key_of(self, region: ShownRegion) -> str:
        return f"{self.key} {fingerprint([region.image, region.centre])[:8]} mark"


def review_page(
    entries: Iterable[Entry], ensemble: Ensemble, model: Mapping[str, Any], name: str, **about: Any
) -> bytes:
    """One page's answers are told from another's by its file's ``name`` and the ``model``'s metadata.

    ``about`` is what was ``measured``, the ``faults`` that are no one patient's, and ``typical`` regions by class.
    """
    ordered = sorted(entries, key=lambda entry: (entry.verdict.urgency, entry.patient.id))
    script = "\n".join((files("search.reporting") / "templates" / each).read_text("utf-8") for each in _SCRIPTS)
    return render(
        "review.html",
        ensemble.outcome,
        entries=ordered,
        ensemble=ensemble,
        model=model,
        page_id=fingerprint([name, model["study_id"], model["trial"]])[:16],
        verdicts=Counter(entry.verdict.words for entry in ordered),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        today=date.today().isoformat(),
        **about,
    )

"""One verdict for each patient, in plain words, with its reason."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from raamil.ensemble import Ensemble, Prediction
from search.reporting.kinds import kind_of
from search.reporting.model_words import percent

_UNTRUSTED = "those that the model learnt from, so its figures cannot be trusted."


@dataclass(frozen=True)
class Verdict:
    words: str
    reason: str
    tone: str
    """``flagged`` where the model rules nothing out, ``refer``, or ``plain``."""
    need: float = 0.0
    """How much the patient needs a reader, in any scale."""
    figure: str = "–"
    """The one that the list shows."""
    value: float = -1.0
    """That figure, to sort by."""

    @property
    def urgency(self) -> tuple[bool, float]:
        """Lowest first."""
        return self.tone != "flagged", -self.need


def no_verdict(reason: str) -> Verdict:
    return Verdict("No verdict", reason, "flagged", math.inf)


def verdict_of(prediction: Prediction, ensemble: Ensemble, model: Mapping[str, Any]) -> Verdict:
    """``model`` is the registered model's metadata."""
    verdict = kind_of(ensemble.outcome).verdict(prediction, ensemble.decisions, model)
    flags = {
        "blank": ("Blank", "The images show only empty glass. Image the specimen again."),
        "partial": (
            "Partly read",
            f"Only {percent(prediction.coverage)} of the specimen was read, so nothing is ruled out.",
        ),
        "out_of_range": (
            "Out of range",
            f"In {' and '.join(prediction.out_of_range)}, this patient is far outside {_UNTRUSTED}",
        ),
        "unfamiliar": ("Unfamiliar", f"This patient is unlike {_UNTRUSTED}"),
    }
    if prediction.status in flags:
        words, reason = flags[prediction.status]
        verdict = Verdict(f"Refer: {words.lower()}" if prediction.refer else words, reason, "flagged", verdict.need)
    if prediction.covariate_notes:
        return replace(verdict, reason=f"{verdict.reason} Clinical values: {prediction.covariate_notes}.")
    return verdict

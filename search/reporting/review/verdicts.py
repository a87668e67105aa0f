"""One verdict for each patient, in plain words, with its reason."""

from collections.abc import Sequence
from dataclasses import dataclass

from raamil.ensemble import Prediction
from raamil.stats.operating_point import OperatingPoint
from search.reporting.rendering import percent


@dataclass(frozen=True)
class Verdict:
    words: str
    reason: str
    tone: str
    """``flagged`` where the model rules nothing out, ``refer``, or ``plain``."""
    need: float = 0.0
    """How much the patient needs a reader, from 0 to 1."""
    figure: str = "–"
    """The risk, or with no threshold the prediction's probability."""
    value: float = -1.0
    """That figure, to sort by."""

    @property
    def urgency(self) -> tuple[bool, float]:
        """Lowest first."""
        return self.tone != "flagged", -self.need


def no_verdict(reason: str) -> Verdict:
    return Verdict("No verdict", reason, "flagged", 2)


def verdict_of(prediction: Prediction, point: OperatingPoint | None, grades: Sequence[str]) -> Verdict:
    decision = prediction.decision
    assert decision is not None
    calibrated, label = decision.calibrated, prediction.label
    if decision.risk is not None:
        need = decision.risk
    elif grades:
        need = sum(grade * calibrated[name] for grade, name in enumerate(grades)) / len(grades)
    else:
        need = 1 - max(calibrated.values())
    if decision.status != "ok":
        words, reason = {
            "blank": ("Blank", "The images show only empty glass. Image the specimen again."),
            "partial": (
                "Partly read",
                f"Only {percent(prediction.coverage)} of the specimen was read, so nothing is ruled out.",
            ),
            "out_of_range": (
                "Out of range",
                f"In {' and '.join(prediction.out_of_range)}, this patient is far outside those that the model learnt "
                "from, so its figures cannot be trusted.",
            ),
            "unfamiliar": (
                "Unfamiliar",
                "This patient is unlike those that the model learnt from, so its figures cannot be trusted.",
            ),
        }[decision.status]
        return Verdict(f"Refer: {words.lower()}" if point else words, reason, "flagged", need)
    if point is None or decision.risk is None:
        reason = f"The probability of {label} is {percent(calibrated[label])}."
        rival = max((name for name in calibrated if name != label), key=calibrated.__getitem__)
        if calibrated[rival] > calibrated[label]:
            reason += (
                f" The model's prediction weighs every diagnosis alike. Allowing for how common each was among its own "
                f"patients, {rival} is likelier, at {percent(calibrated[rival])}."
            )
        words = f"Suggests {label}" if round(calibrated[label], 2) > 0.5 else f"Unsure: {label} or {rival}"
        return Verdict(words, reason, "plain", need, percent(calibrated[label]), calibrated[label])
    positive, side = " or ".join(point.target.positive), "at or above" if decision.refer else "below"
    reason = (
        f"The risk of {positive} is {100 * decision.risk:.3g}%, {side} the threshold of {100 * point.threshold:.3g}%."
    )
    if decision.refer and label not in point.target.positive:
        reason += f" The model leans to {label}, but the threshold is set low, to miss few."
    elif not decision.refer and label in point.target.positive:
        reason += f" The model leans to {label}, but not enough to reach it."
    words, tone = ("Refer", "refer") if decision.refer else ("Not referred", "plain")
    return Verdict(words, reason, tone, need, percent(decision.risk), decision.risk)

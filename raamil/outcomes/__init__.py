"""What a study predicts. A new kind is one more module in this folder: see ``outcome.py``."""

from collections.abc import Sequence

from raamil.errors import InputError
from raamil.outcomes.classes import Classes
from raamil.outcomes.continuous import Continuous, ErrorRange
from raamil.outcomes.survival import RiskScale, Survival
from raamil.stats.calibration import Calibration

AnyOutcome = Classes | Survival | Continuous
"""A stored outcome is read back as the one whose ``kind`` it has."""
AnyCalibration = Calibration | RiskScale | ErrorRange
"""Each has ``columns(classes, outputs)``, which says what those outputs mean."""


def asked_for(survival: Sequence[str] | None, continuous: str | None) -> AnyOutcome:
    """By the options of those names. It is not ``settled`` yet."""
    if survival and continuous:
        raise InputError("A study predicts one outcome, so --survival and --continuous do not go together.")
    if survival:
        time, event = survival
        return Survival(time, *(part.strip() for part in event.split("=", 1)))  # type: ignore[arg-type]
    return Continuous(continuous) if continuous else Classes()

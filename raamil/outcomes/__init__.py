"""What a study predicts. A new kind is one more module in this folder: see ``outcome.py``."""

from raamil.outcomes.classes import Classes
from raamil.stats.calibration import Calibration

AnyOutcome = Classes
"""The union of the kinds. A stored outcome is read back as the one whose ``kind`` it has."""
AnyCalibration = Calibration
"""Each has ``columns(classes, outputs)``, which says what those outputs mean."""

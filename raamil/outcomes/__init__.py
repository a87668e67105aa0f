"""What a study predicts. A new kind is one more module in this folder: see ``outcome.py``."""

from raamil.outcomes.classes import Classes

AnyOutcome = Classes
"""The union of the kinds. A stored outcome is read back as the one whose ``kind`` it has."""

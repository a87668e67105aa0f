"""A cohort's development patients as fold jobs need them, on real tokens."""

from pathlib import Path

from raamil.cohort.audit import audit
from raamil.cohort.patients import Source
from raamil.cohort.split import draw_split
from raamil.features.cache_filling import Backlog
from raamil.features.encoder import Encoder
from raamil.features.tokeniser import Tokeniser
from raamil.features.view import View
from raamil.nn.settings import TrainingSettings
from raamil.training.jobs import DevelopmentBag, FoldJob


def first_job(data: Path, encoder: Encoder) -> FoldJob:
    """Fold 0 with the default settings. Vary it with ``dataclasses.replace``."""
    cohort = audit(Source(data))
    if cohort.errors:
        raise SystemExit("\n".join(cohort.errors))
    tokeniser = Tokeniser(encoder, View())
    Backlog(tokeniser, cohort.patients).encode()
    places = draw_split(cohort, 0).places
    bags = tuple(
        DevelopmentBag(patient.keys, cohort.classes.index(patient.label), fold)
        for patient in cohort.patients
        if (fold := places[patient.id]) is not None
    )
    return FoldJob(tokeniser.cache, bags, len(cohort.classes), 0, TrainingSettings(), 0)

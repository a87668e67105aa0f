"""Real cohorts as the benchmarks need them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from raamil.cohort.audit import audit
from raamil.cohort.manifest import Cohort
from raamil.cohort.patients import Reading
from raamil.features.cache_filling import Backlog
from raamil.features.encoder import Encoder
from raamil.features.pretrained import load_encoder
from raamil.features.tokeniser import Tokeniser
from raamil.features.view import View
from raamil.nn.settings import TrainingSettings
from raamil.outcomes.classes import Classes
from raamil.split import draw_split
from raamil.training.jobs import DevelopmentBag, FoldJob
from search.workflows.opened_study import foreign_encoder


def first_job(data: Path, encoder: Encoder) -> FoldJob:
    """Fold 0 with the default settings. Vary it with ``dataclasses.replace``."""
    cohort = audit(Reading(data))
    if cohort.errors:
        raise SystemExit("\n".join(cohort.errors))
    tokeniser = Tokeniser(encoder, View())
    Backlog(tokeniser, cohort.patients).encode()
    places = draw_split(cohort, 0).folds
    bags = tuple(
        DevelopmentBag(patient.token_keys, cohort.classes.index(patient.label), fold)
        for patient in cohort.patients
        if (fold := places[patient.id]) is not None
    )
    return FoldJob(tokeniser.cache, bags, Classes(cohort.classes), 0, TrainingSettings(), 0)


def encoded_cohort(folder: Path) -> tuple[Cohort, Tokeniser]:
    """A cohort of images or feature files, with all its tokens in the cache."""
    encoder = cohort_options(folder).get("encoder")
    cohort = audit(Reading(folder, features=not encoder))
    tokeniser = Tokeniser(load_encoder(encoder) if encoder else foreign_encoder(cohort), View())
    Backlog(tokeniser, cohort.patients).encode()
    return cohort, tokeniser


def cohort_options(cohort: Path) -> dict[str, Any]:
    """What names a folder of images, or of .pt features, to ``Workspace.run``."""
    return {"features": cohort} if any(cohort.rglob("*.pt")) else {"data": cohort, "encoder": "dinov2-small"}


def rewritten_table(cohort: Path, out: Path, column: str, values: Mapping[str, str]) -> Path:
    """A copy of the cohort's table, with a column set by patient. The first column names the patient."""
    table = pd.read_csv(cohort / "labels.csv", dtype=str)
    table.assign(**{column: table.iloc[:, 0].map(values)}).to_csv(out, index=False)
    return out


def split_table(cohort: Path, out: Path, sides: dict[str, str]) -> Path:
    """A copy of the table that states this split. Those who may be one person are first moved to one side in it."""
    for names in audit(Reading(cohort, features="features" in cohort_options(cohort))).linked:
        sides |= dict.fromkeys(names, sides[names[0]])
    return rewritten_table(cohort, out, "split", sides)

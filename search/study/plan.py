"""What a study is: its patients, split, encoder and settings. It is written once, as ``study.json``."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator

from raamil.cohort.findings import Finding
from raamil.cohort.manifest import Cohort
from raamil.cohort.patients import DEVELOPMENT, HOLDOUT, Patient
from raamil.files import fingerprint
from raamil.images.marks import Mark
from raamil.nn.settings import OwnModel, TrainingSettings
from raamil.outcomes import AnyOutcome
from raamil.stats.objectives import Objective
from raamil.tables.covariates import Covariates
from raamil.tables.spreadsheets import csv_bytes
from search.study.options import StudyOptions
from search.study.presets import PRESETS
from search.study.space import Space, settings_for

Hashes = Sequence[str]


def _with_tuple_box(mark: Mark) -> Mark:
    """JSON gives a list back, which would not equal the same mark read from its file."""
    return replace(mark, box=mark.box and tuple(mark.box))


@dataclass(frozen=True)
class Enrolled:
    """A patient in a study. The fields are those of ``Patient``."""

    id: str
    label: str
    site: str
    fold: int | None
    """``None`` in the hold-out."""
    keys: Sequence[str]
    hashes: Hashes
    token_keys: Sequence[str]
    aliases: Sequence[str]
    marks: Sequence[Annotated[Mark, AfterValidator(_with_tuple_box)]] = ()
    covariates: Mapping[str, str] = field(default_factory=dict)
    """A look reads a hold-out patient's from the table as it then is."""

    @classmethod
    def of(cls, patient: Patient, fold: int | None, marks: Sequence[Mark], covariates: Mapping[str, str]) -> "Enrolled":
        known_by = (patient.keys, patient.hashes, patient.token_keys, patient.aliases)
        return cls(patient.id, patient.label, patient.site, fold, *known_by, marks, covariates)


@dataclass(frozen=True)
class ScoutedScale:
    """How the quick members did at one scale, in cross-validation on development patients."""

    scale: str
    loss: float
    score: float
    """The outcome's main metric."""
    chosen: bool
    skilled: bool
    """Whether that was better than chance."""


@dataclass(frozen=True)
class Plan:
    name: str
    id: str
    synthetic: bool
    outcome: AnyOutcome
    patients: Sequence[Enrolled]
    warnings: Sequence[Finding]
    encoder: str
    encoder_hash: str
    encoder_licence: str
    space: Space
    options: StudyOptions = field(default_factory=StudyOptions)
    view: dict[str, Any] = field(default_factory=dict)
    """How its view of the images differs from the paper's: ``View.changes``."""
    members: Sequence[str] = ()
    """Those that it trains beside the searched one, for the blend or as baselines."""
    learnt: Sequence[str] = ()
    """Those of them whose weights are learnt after the search."""
    shares: Mapping[str, str] = field(default_factory=dict)
    """In an earlier release's study with a fixed blend: for each member, the entry of ``space`` that is its share."""
    own_model: OwnModel | None = None
    """Its ``keywords`` are those that the space has, with the class's defaults."""
    covariates: Covariates = field(default_factory=Covariates)
    scout: Sequence[ScoutedScale] = ()
    """Empty where the scale was not chosen by the labels."""
    scout_optimism: float = 0.0
    """How much that choice flatters the objective by."""
    split_by: str = ""
    """What stated the split, in words. It is empty if raamil drew it."""
    cohort_stamp: str = ""
    """A hash of its tables and its files' names. It is empty in an earlier release's study, which has no manifest."""
    cohort_folders: Sequence[str] = ()
    """Where the cohort was when its manifest was stored."""

    @property
    def classes(self) -> Sequence[str]:
        return self.outcome.names

    @property
    def maximises(self) -> Objective:
        return self.outcome.objective(self.options.objective)

    @property
    def first_values(self) -> dict[str, Any]:
        """Those that trial 0 prefers to the settings' defaults."""
        return PRESETS[self.options.preset].first | dict(self.own_model.keywords if self.own_model else {})

    def settings(self, values: Mapping[str, Any]) -> TrainingSettings:
        """The settings of a trial that has these values."""
        chosen = self.space | dict(values)
        shares = {member: chosen[entry] for member, entry in self.shares.items() if chosen[entry]}
        return replace(settings_for(self.space, values, self.own_model), shares=shares)

    @property
    def development(self) -> list[Enrolled]:
        return [patient for patient in self.patients if patient.fold is not None]

    @property
    def folds(self) -> np.ndarray:
        """Each development patient's."""
        return np.array([patient.fold for patient in self.development])

    @property
    def holdout(self) -> list[Enrolled]:
        return [patient for patient in self.patients if patient.fold is None]

    @property
    def holdout_hashes(self) -> list[Hashes]:
        return [patient.hashes for patient in self.holdout]

    @property
    def compared_options(self) -> dict[str, Any]:
        """Those that a resume must not change, with the scale that the study came to use."""
        declared = StudyOptions.declared()
        values = {name: getattr(self.options, name) for name in declared if not declared[name].by_content}
        if "mpp" not in self.view:  # With no slides, it says nothing.
            del values["slide_mpp"]
        return values | {name: self.view.get(name) for name in ("tile", "mpp")}

    def development_of(self, cohort: Cohort) -> list[Patient]:
        ids = {patient.id for patient in self.development}
        return [patient for patient in cohort.patients if patient.id in ids]

    def validation(self, fold: int) -> list[Enrolled]:
        return [patient for patient in self.patients if patient.fold == fold]

    @property
    def checksums(self) -> dict[str, str]:
        return {
            "data_hash": fingerprint([(patient.id, patient.label, patient.keys) for patient in self.patients]),
            "split_hash": fingerprint([(patient.id, patient.fold) for patient in self.patients]),
            "encoder_hash": self.encoder_hash,
        }

    def splits_csv(self) -> bytes:
        rows = [(m.id, m.label, HOLDOUT if m.fold is None else DEVELOPMENT, m.fold) for m in self.patients]
        return csv_bytes(["patient_id", "label", "split", "fold"], rows)

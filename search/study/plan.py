"""What a study is: its patients, split, encoder and settings. It is written once, as ``study.json``."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from raamil import formats
from raamil.cohort.findings import Finding, Kind
from raamil.cohort.manifest import Cohort
from raamil.cohort.patients import DEVELOPMENT, HOLDOUT, Patient
from raamil.files import fingerprint
from raamil.images.marks import Mark
from raamil.nn.settings import OwnModel, TrainingSettings
from raamil.stats.objectives import F1, OBJECTIVES, Objective
from raamil.tables.covariates import Covariates
from raamil.tables.spreadsheets import csv_bytes
from search.study.presets import PAPER, PRESETS
from search.study.space import Space, settings_for

Hashes = Sequence[str]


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
    marks: Sequence[Mark] = ()
    covariates: Mapping[str, str] = field(default_factory=dict)
    """A look reads a hold-out patient's from the table as it then is."""

    @classmethod
    def of(cls, patient: Patient, fold: int | None, marks: Sequence[Mark], covariates: Mapping[str, str]) -> "Enrolled":
        return cls(
            patient.id,
            patient.label,
            patient.site,
            fold,
            patient.keys,
            patient.hashes,
            patient.token_keys,
            patient.aliases,
            marks,
            covariates,
        )

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Enrolled":
        marks = [Mark(**mark | {"box": mark["box"] and tuple(mark["box"])}) for mark in stored["marks"]]
        return replace(cls(**stored), marks=marks)


@dataclass(frozen=True)
class ScoutedScale:
    """How the quick members did at one scale, in cross-validation on development patients."""

    scale: str
    log_loss: float
    weighted_f1: float
    chosen: bool
    skilled: bool
    """Whether that was better than chance."""


@dataclass(frozen=True)
class Plan:
    name: str
    id: str
    synthetic: bool
    classes: Sequence[str]
    patients: Sequence[Enrolled]
    warnings: Sequence[Finding]
    encoder: str
    encoder_hash: str
    encoder_licence: str
    space: Space
    seed: int
    split_seed: int
    prune: bool
    view: dict[str, Any] = field(default_factory=dict)
    """How it differs from the paper's: ``View.changes``."""
    preset: str = PAPER
    members: Sequence[str] = ()
    """Those that it trains beside the searched one, for the blend or as baselines."""
    learnt: Sequence[str] = ()
    """Those of them whose weights are learnt after the search. If there are none, all have fixed shares."""
    objective: str = F1.flag
    own_model: OwnModel | None = None
    """Its ``keywords`` are those that the space has, with the class's defaults."""
    own_model_flag: str = ""
    covariates: Covariates = field(default_factory=Covariates)
    annotations: str = ""
    """Where the patients' marks were read from."""
    normal_cells: tuple[str, ...] = ()
    scout: Sequence[ScoutedScale] = ()
    """Empty where the scale was not chosen by the labels."""
    scout_optimism: float = 0.0
    """How much that choice flatters the objective by."""
    folds_by: str | None = None
    holdout_where: tuple[str, ...] = ()
    ignore_split: bool = False
    split_by: str = ""
    """What stated the split, in words. It is empty if raamil drew it."""
    cohort_stamp: str = ""
    """A hash of its tables and its files' names. It is empty in an earlier release's study, which has no manifest."""
    cohort_folders: Sequence[str] = ()
    """Where the cohort was when its manifest was stored."""

    @property
    def maximises(self) -> Objective:
        return OBJECTIVES[self.objective]

    @property
    def first_values(self) -> dict[str, Any]:
        """Those that trial 0 prefers to the settings' defaults."""
        return PRESETS[self.preset].first | dict(self.own_model.keywords if self.own_model else {})

    def settings(self, values: Mapping[str, Any]) -> TrainingSettings:
        """A trial's."""
        return settings_for(self.space, values, self.own_model)

    @property
    def development(self) -> list[Enrolled]:
        return [member for member in self.patients if member.fold is not None]

    @property
    def holdout(self) -> list[Enrolled]:
        return [member for member in self.patients if member.fold is None]

    @property
    def holdout_hashes(self) -> list[Hashes]:
        return [member.hashes for member in self.holdout]

    @property
    def options(self) -> dict[str, Any]:
        """The options that ask for this preset, view, kind of split, objective and covariates."""
        values = {name: self.view.get(name) for name in ("tile", "mpp", "slide_mpp", "max_tiles")}
        stain = self.view.get("stain", {}).get("method")
        split = {"folds_by": self.folds_by, "holdout_where": self.holdout_where, "ignore_split": self.ignore_split}
        others = split | {"covariates": tuple(self.covariates.names)}
        values |= {"stain": stain, "preset": self.preset, "objective": self.objective}
        return values | {name: value or None for name, value in others.items()}

    def development_of(self, cohort: Cohort) -> list[Patient]:
        ids = {member.id for member in self.development}
        return [patient for patient in cohort.patients if patient.id in ids]

    def validation(self, fold: int) -> list[Enrolled]:
        return [member for member in self.patients if member.fold == fold]

    @property
    def checksums(self) -> dict[str, str]:
        return {
            "data_hash": fingerprint([(member.id, member.label, member.keys) for member in self.patients]),
            "split_hash": fingerprint([(member.id, member.fold) for member in self.patients]),
            "encoder_hash": self.encoder_hash,
        }

    def splits_csv(self) -> bytes:
        rows = [(m.id, m.label, HOLDOUT if m.fold is None else DEVELOPMENT, m.fold) for m in self.patients]
        return csv_bytes(["patient_id", "label", "split", "fold"], rows)

    def to_json(self) -> bytes:
        return formats.dumps("study", asdict(self), default=str).encode()

    @classmethod
    def from_json(cls, content: bytes) -> "Plan":
        stored = formats.loads("study", content, "The study")
        stored["patients"] = list(map(Enrolled.from_dict, stored["patients"]))
        stored["warnings"] = [Finding(**warning | {"kind": Kind(warning["kind"])}) for warning in stored["warnings"]]
        stored["scout"] = tuple(ScoutedScale(**row) for row in stored["scout"])
        stored |= {name: tuple(stored[name]) for name in ("holdout_where", "normal_cells")}
        stored["own_model"] = stored["own_model"] and OwnModel(**stored["own_model"])
        stored["covariates"] = Covariates.from_list(stored["covariates"]["columns"])
        return cls(**stored)

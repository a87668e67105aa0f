"""What a study is: its patients, split, encoder and settings. It is written once, as ``study.json``."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from raamil.cohort.patients import DEVELOPMENT, HOLDOUT, Cohort, Patient
from raamil.errors import check_format
from raamil.files import fingerprint
from raamil.nn.settings import TrainingSettings
from raamil.tables.spreadsheets import csv_bytes
from search.study.presets import PAPER
from search.study.space import Space

FORMAT = 2

Marks = Sequence[str]


@dataclass(frozen=True)
class Member:
    """A patient in a study."""

    id: str
    label: str
    site: str
    fold: int | None
    """``None`` in the hold-out."""
    keys: Sequence[str]
    marks: Marks


@dataclass(frozen=True)
class ScoutedScale:
    """How a regression did at one scale, in cross-validation on development patients."""

    scale: str
    log_loss: float
    weighted_f1: float
    chosen: bool


@dataclass(frozen=True)
class Plan:
    name: str
    id: str
    synthetic: bool
    classes: Sequence[str]
    members: Sequence[Member]
    warnings: Sequence[str]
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
    scout: Sequence[ScoutedScale] = ()
    """Empty where the scale was not chosen by the labels."""
    scout_optimism: float = 0.0
    """How much weighted F1 that choice flatters by."""
    folds_by: str | None = None

    @property
    def development(self) -> list[Member]:
        return [member for member in self.members if member.fold is not None]

    @property
    def holdout(self) -> list[Member]:
        return [member for member in self.members if member.fold is None]

    @property
    def holdout_marks(self) -> list[Marks]:
        return [member.marks for member in self.holdout]

    @property
    def options(self) -> dict[str, Any]:
        """The options that ask for this preset, view and kind of split."""
        values = {name: self.view.get(name) for name in ("tile", "mpp", "slide_mpp", "max_tiles")}
        stain = self.view.get("stain", {}).get("method")
        return values | {"stain": stain, "preset": self.preset, "folds_by": self.folds_by}

    def development_of(self, cohort: Cohort) -> list[Patient]:
        ids = {member.id for member in self.development}
        return [patient for patient in cohort.patients if patient.id in ids]

    def validation(self, fold: int) -> list[Member]:
        return [member for member in self.members if member.fold == fold]

    @property
    def hashes(self) -> dict[str, str]:
        return {
            "data_hash": fingerprint([(member.id, member.label, member.keys) for member in self.members]),
            "split_hash": fingerprint([(member.id, member.fold) for member in self.members]),
            "encoder_hash": self.encoder_hash,
        }

    def splits_csv(self) -> bytes:
        rows = [(m.id, m.label, HOLDOUT if m.fold is None else DEVELOPMENT, m.fold) for m in self.members]
        return csv_bytes(["patient_id", "label", "split", "fold"], rows)

    def to_json(self) -> bytes:
        return json.dumps({"format": FORMAT, **asdict(self)}).encode()

    @classmethod
    def from_json(cls, content: bytes) -> "Plan":
        stored = json.loads(content)
        check_format(stored.pop("format"), FORMAT, f'The study "{stored.get("name")}"')
        stored["members"] = [Member(**member) for member in stored["members"]]
        stored["scout"] = tuple(ScoutedScale(**row) for row in stored.get("scout", ()))
        # A setting that the study predates had its default, and a command that changes it must be refused.
        stored["space"] = asdict(TrainingSettings()) | stored["space"]
        return cls(**stored)

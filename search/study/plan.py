"""What a study is: its patients, split, encoder and settings. It is written once, as ``study.json``."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from raamil.cohort.patients import DEVELOPMENT, HOLDOUT
from raamil.errors import check_format
from raamil.files import fingerprint
from raamil.tables.spreadsheets import csv_bytes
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
    def view_options(self) -> dict[str, Any]:
        """The options that ask for this view."""
        values = {name: self.view.get(name) for name in ("tile", "mpp", "slide_mpp", "max_tiles", "layer")}
        return values | {"stain": self.view.get("stain", {}).get("method")}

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
        return cls(**stored | {"members": [Member(**member) for member in stored["members"]]})

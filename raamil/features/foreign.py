"""The encoder behind another tool's feature files, of which raamil knows only the name and the width."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import torch

from raamil.errors import InputError
from raamil.files import fingerprint

FILE = "features.json"


@dataclass
class ForeignEncoder:
    extractor: str
    """Empty where the files do not say."""
    width: int
    placed: bool
    """Whether the tokens have coordinates, which region-affinity attention needs."""

    licence = "that of the tool and the weights that made the features"
    device = torch.device("cpu")

    @property
    def name(self) -> str:
        return f"features from {self.extractor or 'another tool'}"

    @property
    def fingerprint(self) -> str:
        return fingerprint(asdict(self))

    def to(self, device: torch.device) -> "ForeignEncoder":
        self.device = device
        return self

    def check(self, name: str, width: int, extractor: str, placed: bool) -> None:
        """Refuse a file that is not of the model's kind."""
        again = "Extract its features as those of the model's cohort were."
        if width != self.width:
            raise InputError(f"{name} has {width} features a tile, and the model takes {self.width}. {again}")
        if extractor and self.extractor and extractor != self.extractor:
            raise InputError(f'{name} is from "{extractor}", and the model takes "{self.extractor}". {again}')
        if self.placed and not placed:
            raise InputError(f"{name} has no coordinates, which the model needs. Give the .h5 file that has them.")

    def save(self, folder: Path) -> None:
        (folder / FILE).write_text(json.dumps(asdict(self), indent=1))

    @classmethod
    def load(cls, folder: Path) -> "ForeignEncoder":
        return cls(**json.loads((folder / FILE).read_text()))

"""The encoder behind another tool's feature files, of which raamil knows only the name and the width."""

import io
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from torch import Tensor

from raamil.errors import InputError
from raamil.files import fingerprint
from raamil.images.positions import Grid
from raamil.sources.feature_file import FeatureFile
from raamil.sources.source import Source
from raamil.sources.tiles import Tiles

FILE = "features.json"


@dataclass
class ForeignEncoder:
    """It has the methods of ``Encoder``, and takes the tokens as they are."""

    extractor: str
    """Empty where the files do not say."""
    width: int
    placed: bool
    """Whether the tokens have coordinates, which region-affinity attention needs."""

    licence = "that of the tool and the weights that made the features"
    device = torch.device("cpu")
    layers = 0
    input_size = (0, 0)

    @property
    def name(self) -> str:
        return f"features from {self.extractor or 'another tool'}"

    @property
    def fingerprint(self) -> str:
        return fingerprint(asdict(self))

    def to(self, device: torch.device) -> "ForeignEncoder":
        self.device = device
        return self

    def shape(self, layer: int | None) -> tuple[Grid, int]:
        return (1, 1), self.width

    def common_grid(self, tile_grid: Grid, tile: int | None) -> None:
        return None

    def source(self, path: Path, content: bytes | None = None) -> Source:
        return FeatureFile(path, content=content)

    def checked(self, source: Source) -> Source:
        """Refuse a file that is not of the model's kind."""
        file = source if isinstance(source, FeatureFile) else FeatureFile(source.path, content=source.content)
        file = file if file.key else file.described()
        again = "Extract its features as those of the model's cohort were."
        if file.width != self.width:
            raise InputError(f"{file.path} has {file.width} features a tile, and the model takes {self.width}. {again}")
        if file.extractor and self.extractor and file.extractor != self.extractor:
            raise InputError(f'{file.path} is from "{file.extractor}", and the model takes "{self.extractor}". {again}')
        if self.placed and not file.placed:
            raise InputError(f"{file.path} has no coordinates, which the model needs. Give the .h5 file that has them.")
        return file

    def tokens(self, tiles: Tiles, wanted: Sequence[object]) -> Iterator[list[Tensor]]:
        yield [torch.from_numpy(tiles.features)[:, None]] * len(wanted)

    def example_file(self) -> bytes:
        features = torch.arange(3 * self.width).view(3, -1).sin()
        buffer = io.BytesIO()
        torch.save({"features": features, "coords": torch.tensor([[0, 0], [256, 0], [0, 256]])}, buffer)
        return buffer.getvalue()

    def save(self, folder: Path) -> None:
        (folder / FILE).write_text(json.dumps(asdict(self), indent=1))

    @classmethod
    def load(cls, folder: Path) -> "ForeignEncoder":
        return cls(**json.loads((folder / FILE).read_text()))

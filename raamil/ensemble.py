"""The prediction-averaging ensemble (section 2.2.5 of the paper): image files to probabilities."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from raamil.errors import InputError, check_format
from raamil.features.encoder import Encoder
from raamil.images.decoding import read_image
from raamil.nn.neighbours import neighbour_distances
from raamil.nn.network import MILNetwork
from raamil.nn.settings import TrainingSettings

FORMAT = 1
CHUNK = 8
"""Images that pass through the networks at once."""


@dataclass(frozen=True)
class Prediction:
    """One patient's result."""

    label: str
    probabilities: dict[str, float]
    """The mean over the folds, in the order of the ensemble's classes."""
    agreement: float
    """The share of folds that vote for ``label``."""
    attention: np.ndarray
    """(images, rows, columns): the folds' mean attention, which sums to 1 over the bag."""


class Ensemble:
    """A frozen encoder and one trained network for each fold. Safe to call from several threads."""

    def __init__(
        self, encoder: Encoder, settings: TrainingSettings, classes: Sequence[str], checkpoints: Sequence[bytes]
    ) -> None:
        self.classes = tuple(classes)
        self.encoder, self.settings, self._checkpoints = encoder, settings, tuple(checkpoints)
        self._networks = []
        for checkpoint in checkpoints:
            network = MILNetwork(settings, width=encoder.width, grid=encoder.grid, classes=len(classes))
            network.load_state_dict(safetensors.torch.load(checkpoint))
            self._networks.append(network.eval().to(encoder.device))

    @classmethod
    def load(cls, folder: str | Path, device: str | torch.device = "cpu") -> "Ensemble":
        """Open an exported model's folder, or one that ``save`` wrote."""
        folder = Path(folder)
        folder = next((path.parent for path in folder.glob("artifacts/*/ensemble.json")), folder)
        if not (folder / "ensemble.json").is_file():
            raise InputError(f"{folder} holds no raamil model. Give a folder that search.export wrote.")
        stored = json.loads((folder / "ensemble.json").read_text())
        check_format(stored["format"], FORMAT, folder / "ensemble.json")
        checkpoints = [(folder / f"fold-{fold}.safetensors").read_bytes() for fold in range(stored["folds"])]
        encoder = Encoder.load(folder).to(torch.device(device))
        return cls(encoder, TrainingSettings(**stored["settings"]), stored["classes"], checkpoints)

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.encoder.save(folder)
        for fold, checkpoint in enumerate(self._checkpoints):
            (folder / f"fold-{fold}.safetensors").write_bytes(checkpoint)
        stored = {"classes": self.classes, "settings": asdict(self.settings), "folds": len(self._checkpoints)}
        (folder / "ensemble.json").write_text(json.dumps({"format": FORMAT, **stored}, indent=1))

    def predict(self, images: Iterable[str | Path | BinaryIO]) -> Prediction:
        """Predict for one patient, from their image files."""
        files = (Path(image) if isinstance(image, str) else image for image in images)
        return self.from_tokens(self.encoder.encode_bag(map(read_image, files)))

    @torch.no_grad()
    def from_tokens(self, tokens: Sequence[Tensor], chunk: int = CHUNK) -> Prediction:
        """Pool chunk by chunk, then weigh the chunks by their share of the attention: the same softmax."""
        if len(tokens) == 0:
            raise InputError("A patient needs at least one image.")
        encoder, settings = self.encoder, self.settings
        starts, grid = range(0, len(tokens), chunk), encoder.grid
        # Made beforehand: small results kept between the large temporaries would fragment the heap.
        embeddings = torch.empty(len(self._networks), len(starts), encoder.width, device=encoder.device)
        logits = torch.empty(len(self._networks), len(tokens) * grid[0] * grid[1], device=encoder.device)
        parts = logits.split(chunk * grid[0] * grid[1], dim=1)
        for part, start in enumerate(starts):
            z = torch.stack(list(tokens[start : start + chunk])).to(encoder.device).float()
            distances = neighbour_distances(z, grid, settings.kernel_size) if settings.model == "raa" else None
            for fold, network in enumerate(self._networks):
                embeddings[fold, part], parts[part][fold] = network.pool(z, distances)
        shares = torch.stack([part.logsumexp(1) for part in parts], dim=1).softmax(1)
        votes = [
            network.classifier(shares[fold] @ embeddings[fold]).cpu().double().softmax(-1)
            for fold, network in enumerate(self._networks)
        ]
        folds = torch.stack(votes).numpy()
        mean = folds.mean(axis=0)
        return Prediction(
            label=self.classes[mean.argmax()],
            probabilities=dict(zip(self.classes, mean.tolist(), strict=True)),
            agreement=float((folds.argmax(axis=1) == mean.argmax()).mean()),
            attention=logits.softmax(1).mean(0).reshape(len(tokens), *grid).cpu().numpy(),
        )

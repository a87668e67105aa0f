"""The prediction-averaging ensemble (section 2.2.5 of the paper): a patient's files to probabilities."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from raamil import formats
from raamil.errors import InputError
from raamil.features import foreign
from raamil.features.encoder import Encoder
from raamil.features.tiles import SourceFile
from raamil.features.tokeniser import Tokeniser, repeatable_inference
from raamil.features.view import View
from raamil.images.attention import AttentionMap
from raamil.nn.bag import Bag, Frame, Grid
from raamil.nn.linear_member import LinearMember, bag_summary, blend
from raamil.nn.neighbours import neighbour_distances, neighbour_index
from raamil.nn.network import MILNetwork
from raamil.nn.settings import TrainingSettings
from raamil.stats.decisions import Decision, DecisionRules

CHUNK_SOURCES, CHUNK_TOKENS = 8, 8192
"""Sources pass through the networks together until there are this many, or they have this many tokens."""


@dataclass(frozen=True)
class Prediction:
    """One patient's result."""

    label: str
    probabilities: dict[str, float]
    """The mean over the folds, in the order of the ensemble's classes."""
    agreement: float
    """The share of folds that vote for ``label``."""
    attention: np.ndarray
    """(images, rows, columns): the folds' mean attention, which sums to 1 over the bag.

    Where the images' grids differ or have holes, it is 0 wherever there is no token.
    """
    maps: tuple[AttentionMap, ...] = ()
    """The same for each image on its own grid, with its place in the image's pixels."""
    decision: Decision | None = None
    """``None`` from a model of raamil 0.1, as are the four below."""

    @property
    def status(self) -> str | None:
        """``ok``; ``blank`` for empty glass; or ``unfamiliar`` for a patient unlike the development patients."""
        return self.decision.status if self.decision else None

    @property
    def calibrated(self) -> dict[str, float] | None:
        return self.decision.calibrated if self.decision else None

    @property
    def risk(self) -> float | None:
        """The calibrated probability of the positive classes. It takes an operating point, as ``refer`` does."""
        return self.decision.risk if self.decision else None

    @property
    def refer(self) -> bool | None:
        return self.decision.refer if self.decision else None

    @property
    def decision_columns(self) -> dict[str, object]:
        return self.decision.columns if self.decision else {}


class Ensemble:
    """A frozen encoder, its view, and one trained network for each fold. Safe to call from several threads."""

    def __init__(
        self,
        tokeniser: Tokeniser,
        settings: TrainingSettings,
        classes: Sequence[str],
        checkpoints: Sequence[bytes],
        decisions: DecisionRules | None = None,
    ) -> None:
        self.decisions = decisions
        self.tokeniser = replace(tokeniser, view=replace(tokeniser.view, slide_mpp=None))
        self.encoder, self.settings, self.classes = tokeniser.encoder, settings, tuple(classes)
        self._checkpoints = tuple(checkpoints)
        self._width = tokeniser.shape[1]
        self._networks, self._linear = list[MILNetwork](), list[LinearMember]()
        for state in map(safetensors.torch.load, checkpoints):
            if settings.linear_weight:
                self._linear.append(LinearMember.taken_from(state))
            network = MILNetwork(settings, width=self._width, classes=len(classes))
            network.load_state_dict(state)
            self._networks.append(network.eval().to(self.encoder.device))

    @property
    def decision_columns(self) -> dict[str, type]:
        """What a table of its predictions has beyond the probabilities."""
        return self.decisions.column_types if self.decisions else {}

    @classmethod
    def load(cls, folder: str | Path, device: str | torch.device = "cpu") -> "Ensemble":
        """Open an exported model's folder, or one that ``save`` wrote."""
        folder = Path(folder)
        folder = next((path.parent for path in folder.glob("artifacts/*/ensemble.json")), folder)
        if not (folder / "ensemble.json").is_file():
            raise InputError(f"{folder} holds no raamil model. Give a folder that raamil export wrote.")
        stored = formats.loads("ensemble", (folder / "ensemble.json").read_text(), folder / "ensemble.json")
        checkpoints = [(folder / f"fold-{fold}.safetensors").read_bytes() for fold in range(stored["folds"])]
        encoder = foreign.ForeignEncoder.load(folder) if (folder / foreign.FILE).exists() else Encoder.load(folder)
        tokeniser = Tokeniser(encoder.to(torch.device(device)), View.from_changes(stored["view"]))
        settings = TrainingSettings(**stored["settings"])
        return cls(tokeniser, settings, stored["classes"], checkpoints, DecisionRules.load(folder))

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.encoder.save(folder)
        if self.decisions:
            self.decisions.save(folder)
        for fold, checkpoint in enumerate(self._checkpoints):
            (folder / f"fold-{fold}.safetensors").write_bytes(checkpoint)
        stored = {
            "classes": self.classes,
            "settings": asdict(self.settings),
            "folds": len(self._checkpoints),
            "view": self.tokeniser.view.changes(),
        }
        (folder / "ensemble.json").write_text(formats.dumps("ensemble", stored, indent=1))

    def predict(self, images: Iterable[str | Path | BinaryIO]) -> Prediction:
        """Predict for one patient, from their images, slides or feature files."""
        files = [_source_file(image, number) for number, image in enumerate(images)]
        return self.from_bag(self.tokeniser.bag(files))

    def from_tokens(self, tokens: Sequence[Tensor]) -> Prediction:
        """From whole images' tokens. Models registered by raamil 0.1 call this."""
        frame = Frame(self.tokeniser.shape[0])
        return self.from_bag(Bag.of_sources([Bag.of_full_grid(image, frame) for image in tokens]))

    def from_bag(self, bag: Bag) -> Prediction:
        with repeatable_inference():
            folds, attention = self._attend(self.tokeniser.layer_of(bag, self.settings.layer))
            if self._linear:
                summary = bag_summary(bag, self.tokeniser.shape[0])
                linear = np.array([member.probabilities(summary) for member in self._linear])
                folds = blend(folds, linear, self.settings.linear_weight)
            mean, maps, decision = folds.mean(axis=0), _maps(bag, attention), None
            if self.decisions:
                decision = self.decisions.decide(mean, self.tokeniser.layer_of(bag).mean_token(), blank=bag.blank)
        return Prediction(
            label=self.classes[mean.argmax()],
            probabilities=dict(zip(self.classes, mean.tolist(), strict=True)),
            agreement=float((folds.argmax(axis=1) == mean.argmax()).mean()),
            attention=_stacked(maps),
            maps=maps,
            decision=decision,
        )

    @torch.no_grad()
    def _attend(self, bag: Bag) -> tuple[np.ndarray, np.ndarray]:
        """Each fold's probabilities, and the folds' mean attention on each token.

        It pools chunk by chunk, and then weighs the chunks by their share of the attention: the same softmax.
        """
        device, chunks = self.encoder.device, list(bag.chunks(CHUNK_SOURCES, CHUNK_TOKENS))
        # Made beforehand: small results kept between the large temporaries would fragment the heap.
        embeddings = torch.empty(len(self._networks), len(chunks), self._width, device=device)
        logits = torch.empty(len(self._networks), len(bag.tokens), device=device)
        for number, chunk in enumerate(chunks):
            tokens, distances, index = bag.tokens[None, chunk].to(device).float(), None, None
            if self.settings.model == "raa":
                index = neighbour_index(bag.places[chunk], self.settings.kernel_size).to(device)
                distances = neighbour_distances(tokens, index)
            for fold, network in enumerate(self._networks):
                embeddings[fold, number], logits[fold, chunk] = network.pool(tokens, distances, index)
        shares = torch.stack([logits[:, chunk].logsumexp(1) for chunk in chunks], dim=1).softmax(1)
        votes = [
            network.classifier(shares[fold] @ embeddings[fold]).cpu().double().softmax(-1)
            for fold, network in enumerate(self._networks)
        ]
        return torch.stack(votes).numpy(), logits.softmax(1).mean(0).cpu().numpy()


def _source_file(image: str | Path | BinaryIO, number: int) -> SourceFile:
    if isinstance(image, str | Path):
        return SourceFile.at(Path(image))
    if image.seekable():
        image.seek(0)
    return SourceFile(image.read(), f"image {number}")


def _maps(bag: Bag, attention: np.ndarray) -> tuple[AttentionMap, ...]:
    maps = []
    for source, frame in enumerate(bag.frames):
        own = bag.places[:, 0] == source
        cells = bag.places[own, 1:].numpy()
        corners = None if frame.corners is None else _on_grid(frame.corners, cells, frame.grid)
        maps.append(AttentionMap(_on_grid(attention[own.numpy()], cells, frame.grid), frame.box, corners, frame.size))
    return tuple(maps)


def _on_grid(values: np.ndarray, cells: np.ndarray, grid: Grid) -> np.ndarray:
    laid_out = np.full((*grid, *values.shape[1:]), np.nan, np.float32)
    laid_out[cells[:, 0], cells[:, 1]] = values
    return laid_out


def _stacked(maps: Sequence[AttentionMap]) -> np.ndarray:
    largest = np.max([each.weights.shape for each in maps], axis=0)
    stack = np.zeros((len(maps), *largest), np.float32)
    for grid, each in zip(stack, maps, strict=True):
        rows, columns = each.weights.shape
        grid[:rows, :columns] = np.nan_to_num(each.weights)
    return stack

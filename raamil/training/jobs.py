"""What goes into the training of one fold, and what comes out."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

import numpy as np

from raamil.features.cache import TokenCache
from raamil.members import SEARCHED
from raamil.members.blend import Blend
from raamil.nn.settings import TrainingSettings
from raamil.outcomes.outcome import Outcome


@dataclass(frozen=True)
class DevelopmentBag:
    """A development patient as training sees them. Hold-out patients have no fold, and so no bag."""

    keys: tuple[str, ...]
    """Their entries in the token cache."""
    truth: Any
    """Their row of the outcome's truth, in plain numbers."""
    fold: int


@dataclass(frozen=True)
class Partner:
    """One fold of a member that the trained network is blended with. It is fitted once, for all trials."""

    checkpoint: bytes
    validation: np.ndarray
    """Its outputs for the fold's validation patients."""


@dataclass(frozen=True)
class FoldJob:
    """All that decides a fold's result. The bags of ``fold`` validate, and the others train."""

    cache: TokenCache
    bags: tuple[DevelopmentBag, ...]
    outcome: Outcome
    fold: int
    settings: TrainingSettings
    seed: int
    blend: Blend = field(default_factory=partial(Blend.alone, SEARCHED))
    """Its first member is the network to train."""
    partners: Mapping[str, Partner] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return f"Fold {self.fold}"

    @property
    def keys(self) -> list[str]:
        return sorted({key for bag in self.bags for key in bag.keys})


@dataclass(frozen=True)
class Epoch:
    train_loss: float
    val_loss: float
    val_figures: Mapping[str, float]
    """By metric."""
    lr: float
    gate: float
    train_seconds: float

    @property
    def metrics(self) -> dict[str, float]:
        """As MLflow shows them."""
        metrics = asdict(self)
        figures = metrics.pop("val_figures")
        return metrics | {f"val_{key}": value for key, value in figures.items()}


@dataclass(frozen=True)
class FoldResult:
    history: tuple[Epoch, ...]
    best_epoch: int
    weights: bytes
    """The best epoch's, as safetensors."""
    outputs: np.ndarray
    """(epochs, validation patients, width)."""
    losses: np.ndarray
    """(epochs, validation patients)."""
    started: float
    finished: float


@dataclass(frozen=True)
class Diverged:
    """The settings made training overflow. That ends their trial, and only it."""

    reason: str


def best_epoch(scores: Sequence[float], losses: Sequence[float]) -> int:
    """Among the epochs with the highest score, the one with the lowest loss."""
    return max(range(len(scores)), key=lambda epoch: (round(scores[epoch], 9), -losses[epoch]))

"""What goes into the training of one fold, and what comes out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from raamil.features.cache import TokenCache
from raamil.members import SEARCHED
from raamil.members.blend import Blend
from raamil.nn.settings import TrainingSettings


@dataclass(frozen=True)
class DevelopmentBag:
    """A development patient as training sees them. Hold-out patients have no fold, and so no bag."""

    keys: tuple[str, ...]
    """Their entries in the token cache."""
    label: int
    fold: int


@dataclass(frozen=True)
class Partner:
    """One fold of a member that the trained network is blended with. It is fitted once, for all trials."""

    checkpoint: bytes
    validation: np.ndarray
    """Its probabilities for the fold's validation patients."""


@dataclass(frozen=True)
class FoldJob:
    """All that decides a fold's result. The bags of ``fold`` validate, and the others train."""

    cache: TokenCache
    bags: tuple[DevelopmentBag, ...]
    classes: int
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
    val_accuracy: float
    val_weighted_f1: float
    lr: float
    gate: float
    train_seconds: float


@dataclass(frozen=True)
class FoldResult:
    history: tuple[Epoch, ...]
    best_epoch: int
    weights: bytes
    """The best epoch's, as safetensors."""
    probabilities: np.ndarray
    """(epochs, validation patients, classes)."""
    losses: np.ndarray
    """(epochs, validation patients)."""
    started: float
    finished: float


@dataclass(frozen=True)
class Diverged:
    """The settings made training overflow. That ends their trial, and only it."""

    reason: str


def best_epoch(f1: Sequence[float], loss: Sequence[float], rule: str = "f1") -> int:
    """The epoch with the lowest validation loss: under the rule "f1", among those with the highest weighted F1."""
    return max(range(len(f1)), key=lambda epoch: (round(f1[epoch], 9) if rule == "f1" else 0, -loss[epoch]))

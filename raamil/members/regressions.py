"""The members with no attention: softmax(W x + b), where x is a few statistics of the bag."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from raamil.features.view import View
from raamil.images.positions import Grid
from raamil.members.case import Case, mean_token
from raamil.members.member import FittedMember, Opinion, Setup, State, Words
from raamil.nn.bag import Bag
from raamil.nn.settings import TrainingSettings
from raamil.stats.logistic import fit_logistic, fit_tuned_logistic

_ROWS_AT_ONCE = 8192


@dataclass(frozen=True)
class Regression(FittedMember):
    weight: np.ndarray
    """(classes, statistics)."""
    bias: np.ndarray

    @staticmethod
    @abstractmethod
    def statistics(case: Case) -> np.ndarray: ...

    @staticmethod
    @abstractmethod
    def solve(features: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...

    @classmethod
    def fit(cls, cases: Sequence[Case], truth: np.ndarray, classes: int) -> Self:
        return cls(*cls.solve(np.array([cls.statistics(case) for case in cases]), truth))

    @classmethod
    def restored(cls, state: State, setup: Setup) -> Self:
        return cls(state["weight"].numpy(), state["bias"].numpy())

    def state(self) -> State:
        return {"weight": torch.tensor(self.weight).contiguous(), "bias": torch.tensor(self.bias)}

    def opinion(self, case: Case) -> Opinion:
        logits = self.weight @ self.statistics(case) + self.bias
        return Opinion(np.exp(logits - np.logaddexp.reduce(logits)))


class Linear(Regression):
    name = "linear"
    wants_earlier_layers = True
    solve = staticmethod(fit_tuned_logistic)

    @classmethod
    def wanted(cls, preset: str, settings: TrainingSettings) -> bool:
        return preset != "paper" or settings.linear_weight > 0

    @classmethod
    def share(cls, settings: TrainingSettings) -> float:
        return settings.linear_weight

    @staticmethod
    def statistics(case: Case) -> np.ndarray:
        return case.derived(_summary)

    @classmethod
    def words(cls, settings: TrainingSettings) -> Words:
        about = "The linear member is a logistic regression on the mean, spread and extremes of a patient's tokens."
        return Words("Linear member", "the linear member", about)


class Logistic(Regression):
    name = "logistic"
    solve = staticmethod(fit_logistic)

    @staticmethod
    def statistics(case: Case) -> np.ndarray:
        return case.derived(mean_token)

    @classmethod
    def words(cls, settings: TrainingSettings) -> Words:
        about = "Logistic regression sees only each patient's mean token, and nothing in it is tuned."
        return Words("Logistic regression", "logistic regression", about)


class Majority(Logistic):
    """The regression with no weights."""

    name = "majority"
    reads_the_patient = False

    @staticmethod
    def solve(features: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        counts = np.bincount(truth)
        return np.zeros((len(counts), features.shape[1])), np.log(counts)

    @classmethod
    def shares_the_scale(cls, view: View) -> bool:
        return False

    @classmethod
    def words(cls, settings: TrainingSettings) -> Words:
        about = "The majority class gives everyone the class shares of the training patients."
        return Words("Majority class", "the majority class", about)


def _summary(case: Case) -> np.ndarray:
    return bag_summary(case.bag(), case.tokeniser.shape[0])


def bag_summary(bag: Bag, tile_grid: Grid) -> np.ndarray:
    """The ``token_statistics`` of the bag's tokens, in one row. A tile has ``tile_grid`` tokens."""
    tile_places = bag.places // torch.tensor([1, *tile_grid])
    tiles = tile_places.unique(dim=0, return_inverse=True)[1]
    return token_statistics(bag.tokens, tiles).ravel()


def token_statistics(tokens: Tensor, tiles: Tensor) -> np.ndarray:
    """(4, D): the tokens' mean and standard deviation, and the highest and lowest of the tiles' means.

    ``tiles`` numbers each token's tile, from 0. A whole image is one tile.
    """
    counts = tiles.bincount()[:, None]
    sums = torch.zeros(len(counts), tokens.shape[1], dtype=torch.float64)
    squares = torch.zeros(tokens.shape[1], dtype=torch.float64)
    for part, own_tiles in zip(tokens.split(_ROWS_AT_ONCE), tiles.split(_ROWS_AT_ONCE), strict=True):
        values = part.double()
        sums.index_add_(0, own_tiles, values)
        squares += values.square_().sum(0)
    mean, tile_means = sums.sum(0) / len(tokens), sums / counts
    spread = (squares / len(tokens) - mean.square()).clamp_min(0).sqrt()
    return torch.stack([mean, spread, tile_means.amax(0), tile_means.amin(0)]).numpy()

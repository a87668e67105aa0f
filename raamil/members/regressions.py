"""The members with no attention: their logits are W x + b, where x is a few statistics of the bag."""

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
from raamil.outcomes.outcome import Outcome
from raamil.stats.logistic import Coefficients

_ROWS_AT_ONCE = 8192


@dataclass(frozen=True)
class Regression(FittedMember):
    outcome: Outcome
    weight: np.ndarray
    """(width, statistics)."""
    bias: np.ndarray

    @staticmethod
    @abstractmethod
    def statistics(case: Case) -> np.ndarray: ...

    @staticmethod
    def solve(outcome: Outcome, features: np.ndarray, truth: np.ndarray) -> Coefficients:
        return outcome.fit_linear(features, truth)

    @classmethod
    def fit(cls, cases: Sequence[Case], truth: np.ndarray, outcome: Outcome) -> Self:
        return cls(outcome, *cls.solve(outcome, np.array([cls.statistics(case) for case in cases]), truth))

    @classmethod
    def restored(cls, state: State, setup: Setup) -> Self:
        return cls(setup.outcome, state["weight"].numpy(), state["bias"].numpy())

    def state(self) -> State:
        return {"weight": torch.tensor(self.weight).contiguous(), "bias": torch.tensor(self.bias)}

    def opinion(self, case: Case) -> Opinion:
        return Opinion(self.outcome.outputs(self.weight @ self.statistics(case) + self.bias))


class Linear(Regression):
    name = "linear"
    wants_earlier_layers = True

    @staticmethod
    def solve(outcome: Outcome, features: np.ndarray, truth: np.ndarray) -> Coefficients:
        return outcome.fit_linear(features, truth, tuned=True)

    @staticmethod
    def statistics(case: Case) -> np.ndarray:
        return case.derived(_summary)

    @classmethod
    def words(cls, settings: TrainingSettings, outcome: type[Outcome]) -> Words:
        about = f"The linear member is a {outcome.regression} on the mean, spread and extremes of a patient's tokens."
        return Words("Linear member", "the linear member", about)


class Logistic(Regression):
    name = "logistic"

    @staticmethod
    def statistics(case: Case) -> np.ndarray:
        return case.derived(mean_token)

    @classmethod
    def words(cls, settings: TrainingSettings, outcome: type[Outcome]) -> Words:
        title = outcome.regression.capitalize()
        return Words(title, outcome.regression, f"{title} sees only each patient's mean token.")


class Majority(Logistic):
    """The regression with no weights."""

    name = "majority"
    reads_the_patient = False

    @staticmethod
    def solve(outcome: Outcome, features: np.ndarray, truth: np.ndarray) -> Coefficients:
        return np.zeros((outcome.width, features.shape[1])), outcome.fit_constant(truth)

    @classmethod
    def shares_the_scale(cls, view: View) -> bool:
        return False

    @classmethod
    def words(cls, settings: TrainingSettings, outcome: type[Outcome]) -> Words:
        name, given = outcome.constant
        return Words(name.capitalize(), f"the {name}", f"The {name} gives everyone {given}.")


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
    for part, its_tiles in zip(tokens.split(_ROWS_AT_ONCE), tiles.split(_ROWS_AT_ONCE), strict=True):
        values = part.double()
        sums.index_add_(0, its_tiles, values)
        squares += values.square_().sum(0)
    mean, tile_means = sums.sum(0) / len(tokens), sums / counts
    spread = (squares / len(tokens) - mean.square()).clamp_min(0).sqrt()
    return torch.stack([mean, spread, tile_means.amax(0), tile_means.amin(0)]).numpy()

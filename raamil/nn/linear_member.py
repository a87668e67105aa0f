"""The linear member of a blend: a logistic regression on a few statistics of the bag, with no attention.

p = (1 - linear_weight) * p_attention + linear_weight * softmax(W summary + b)
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from raamil.nn.bag import Bag, Grid

_ROWS_AT_ONCE = 8192
_KEYS = ("linear_member.weight", "linear_member.bias")


@dataclass(frozen=True)
class LinearMember:
    weight: np.ndarray
    """(classes, summary)."""
    bias: np.ndarray

    def probabilities(self, summaries: np.ndarray) -> np.ndarray:
        """(..., summary) -> (..., classes)."""
        return softmax(summaries @ self.weight.T + self.bias, axis=-1)

    def state(self) -> dict[str, Tensor]:
        """Its part of a fold's checkpoint."""
        return {key: torch.tensor(values) for key, values in zip(_KEYS, (self.weight, self.bias), strict=True)}

    @classmethod
    def taken_from(cls, checkpoint: dict[str, Tensor]) -> "LinearMember":
        """Remove its part of a checkpoint, which leaves the network's."""
        return cls(*(checkpoint.pop(key).numpy() for key in _KEYS))


def blend(attention: np.ndarray, linear: np.ndarray, linear_weight: float) -> np.ndarray:
    return (1 - linear_weight) * attention + linear_weight * linear


def bag_summary(bag: Bag, tile_grid: Grid) -> np.ndarray:
    """The ``statistics`` of the bag's tokens, in one row. A tile has ``tile_grid`` tokens."""
    tile_places = bag.places // torch.tensor([1, *tile_grid])
    tiles = tile_places.unique(dim=0, return_inverse=True)[1]
    return statistics(bag.tokens, tiles).ravel()


def statistics(tokens: Tensor, tiles: Tensor) -> np.ndarray:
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

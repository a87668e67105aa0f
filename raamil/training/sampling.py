"""Some of a bag's tokens, with their neighbours: a random share for one step, or the parts of a very large bag."""

import math
from collections.abc import Iterator

import numpy as np
import torch

from raamil.features.cache import Blocks
from raamil.training.token_kernels import Array, kernel

FEWEST_TOKENS = 16
"""A share of a small bag would be too little to go by."""


def sample(bag: Blocks, share: float, generator: np.random.Generator) -> Blocks:
    count = min(max(math.ceil(share * bag.count), FEWEST_TOKENS), bag.count)
    return _select(bag, np.sort(generator.choice(bag.count, count, replace=False, shuffle=False)))


def parts(bag: Blocks, size: int) -> Iterator[Blocks]:
    """All of the bag's tokens, ``size`` at a time."""
    for start in range(0, bag.count, size):
        yield _select(bag, np.arange(start, min(start + size, bag.count)))


def _select(bag: Blocks, drawn: Array) -> Blocks:
    """One block: the drawn tokens, and after them any others that their neighbourhoods need."""
    tokens = bag.tokens.numpy().reshape(-1, bag.tokens.shape[-1])
    if bag.distances is None or bag.index is None:
        return Blocks(torch.from_numpy(tokens[drawn])[None])
    rows, index = _with_neighbours(drawn, bag.index.numpy(), len(tokens))
    distances = bag.distances.numpy().reshape(bag.count, -1)[drawn]
    return Blocks(torch.from_numpy(tokens[rows])[None], torch.from_numpy(distances)[None], torch.from_numpy(index))


@kernel
def _with_neighbours(drawn: Array, block_index: Array, tokens: int) -> tuple[Array, Array]:
    """The bag's rows that the sample needs, the drawn ones first; and the drawn ones' index into those rows."""
    block, area = block_index.shape
    place = np.full(tokens, -1, np.int32)
    rows = np.empty(len(drawn) * area, np.int64)
    index = np.full((len(drawn), area), -1, np.int32)
    for i, row in enumerate(drawn):
        rows[i], place[row] = row, i
    count = len(drawn)
    for i, row in enumerate(drawn):
        within = row % block
        for column in range(area):
            if block_index[within, column] >= 0:
                neighbour = row - within + block_index[within, column]
                if place[neighbour] < 0:
                    rows[count], place[neighbour] = neighbour, count
                    count += 1
                index[i, column] = place[neighbour]
    return rows[:count], index

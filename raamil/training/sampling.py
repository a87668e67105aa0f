"""A random share of a bag's tokens for one training step. Only those, and their neighbours, are read."""

import math

import numpy as np
import torch

from raamil.features.cache import Blocks
from raamil.training.token_kernels import Array, kernel

FEWEST_TOKENS = 16
"""A share of a small bag would be too little to go by."""


def sample(bag: Blocks, share: float, generator: np.random.Generator) -> Blocks:
    """One block: the drawn tokens, and after them any others that their neighbourhoods need."""
    tokens = bag.tokens.numpy().reshape(-1, bag.tokens.shape[-1])
    count = min(max(math.ceil(share * len(tokens)), FEWEST_TOKENS), len(tokens))
    drawn = np.sort(generator.choice(len(tokens), count, replace=False, shuffle=False))
    if bag.distances is None or bag.index is None:
        return Blocks(torch.from_numpy(tokens[drawn])[None])
    rows, index = _with_neighbours(drawn, bag.index.numpy(), len(tokens))
    distances = bag.distances.numpy().reshape(len(tokens), -1)[drawn]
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

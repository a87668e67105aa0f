"""The k x k neighbourhood N(i) of each token on its source's grid, and the distances within it.

An ``index`` is (tokens, k * k): the token at each offset, row by row, or -1 where there is none.
"""

from functools import cache

import torch
from torch import Tensor

from raamil.images.positions import Grid
from raamil.nn.bag import all_cells

_ROWS_AT_ONCE = 4096


def neighbour_index(places: Tensor, kernel_size: int) -> Tensor:
    """Find the neighbours by position. ``places`` is (tokens, 3): source, row and column, with none twice."""
    source, row, column = places.long().unbind(1)
    # Numbered with a margin, so that no offset wraps round into another row or source.
    height, width = int(row.max()) + kernel_size, int(column.max()) + kernel_size
    numbers = (source * height + row) * width + column
    steps = torch.arange(kernel_size) - kernel_size // 2
    offsets = (steps[:, None] * width + steps).flatten()
    wanted = numbers[:, None] + offsets

    ranked, order = numbers.sort()
    found = torch.searchsorted(ranked, wanted).clamp_max_(len(ranked) - 1)
    return torch.where(ranked[found] == wanted, order[found], -1).int()


def blurred(values: Tensor, index: Tensor, weight: Tensor) -> Tensor:
    """Each value, plus ``weight`` times each of its neighbours'. A missing neighbour has the value 0.

    Noise keeps its variance, so that a fold that blurs is not outvoted by one that does not.
    """
    padded = torch.cat([values, torch.zeros_like(values[:1])])
    return (values + weight * (padded[index].sum(1) - values)) / (1 + weight**2 * (index.shape[1] - 1)).sqrt()


@cache
def grid_index(grid: Grid, kernel_size: int) -> Tensor:
    """The index of one full grid."""
    with torch.inference_mode(False):  # The cached tensor is also used in training.
        return neighbour_index(torch.nn.functional.pad(all_cells(grid), (1, 0)), kernel_size)


def neighbour_distances(tokens: Tensor, index: Tensor) -> Tensor:
    """d_ij = ||z_i - z_j||^2 / D: (blocks, tokens, D) -> (blocks, tokens, k * k), and 0 where there is no j."""
    area = index.shape[1]
    distances = tokens.new_zeros(*tokens.shape[:2], area)
    # d_ij = d_ji, so each offset after the centre also fills its mirror image before it.
    for offset in range(area // 2 + 1, area):
        paired = torch.nonzero(index[:, offset] >= 0).flatten()
        for i in paired.split(_ROWS_AT_ONCE):
            j = index[i, offset]
            distance = (tokens.index_select(1, i) - tokens.index_select(1, j)).square_().mean(-1)
            distances[:, i, offset] = distance
            distances[:, j, area - 1 - offset] = distance
    return distances

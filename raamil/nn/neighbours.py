"""The k x k neighbourhood N(i) of each token on an image's grid, and the distances within it."""

from functools import cache

import torch
from torch import Tensor

Grid = tuple[int, int]
"""Rows and columns of one image's tokens."""


@cache
def neighbourhood(grid: Grid, kernel_size: int) -> tuple[Tensor, Tensor]:
    """Each token's neighbours and whether they lie on the grid, both (tokens, k * k).

    A position off the grid points at the token itself, and must be given no weight.
    """
    rows, columns = grid
    with torch.inference_mode(False):  # The cached tensors are also used in training.
        own = torch.arange(rows * columns)[:, None]
        offset = torch.arange(kernel_size**2)
        row = own // columns + offset // kernel_size - kernel_size // 2
        column = own % columns + offset % kernel_size - kernel_size // 2
        on_grid = (row >= 0) & (row < rows) & (column >= 0) & (column < columns)
        return torch.where(on_grid, row * columns + column, own), on_grid


def neighbour_distances(tokens: Tensor, grid: Grid, kernel_size: int) -> Tensor:
    """d_ij = ||z_i - z_j||^2 / D: (images, tokens, D) -> (images, tokens, k * k), 0 off the grid."""
    rows, columns = grid
    z = tokens.unflatten(1, grid)
    area = kernel_size**2
    distances = z.new_zeros(len(z), rows, columns, area)
    # d_ij = d_ji, so each offset after the centre also fills its mirror image before it.
    for offset in range(area // 2 + 1, area):
        down, right = (step - kernel_size // 2 for step in divmod(offset, kernel_size))
        if down >= rows or abs(right) >= columns:
            continue
        here = (slice(None), slice(rows - down), slice(max(0, -right), columns - max(0, right)))
        there = (slice(None), slice(down, rows), slice(max(0, right), columns - max(0, -right)))
        distance = (z[here] - z[there]).square_().mean(-1)
        distances[(*here, offset)] = distance
        distances[(*there, area - 1 - offset)] = distance
    return distances.flatten(1, 2)

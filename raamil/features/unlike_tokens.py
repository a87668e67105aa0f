"""Which few of a tile's tokens to keep, so that one odd cell survives. It takes no labels."""

import torch
from torch import Tensor


def most_unlike(tokens: Tensor, allowed: Tensor, count: int) -> Tensor:
    """(tiles, tokens, D) -> (tiles, tokens): ``count`` of each tile's ``allowed`` tokens.

    The first is the furthest from the tile's mean, and each next one the furthest from the mean and those before it.
    """
    values = tokens.float()
    tiles = torch.arange(len(tokens))
    mean = (values * allowed[..., None]).sum(dim=1) / allowed.sum(dim=1, keepdim=True)
    distances = (values - mean[:, None]).norm(dim=-1).masked_fill(~allowed, -1)
    kept = torch.zeros_like(allowed)
    for _ in range(count):
        furthest = distances.argmax(dim=1)
        kept[tiles, furthest] = True
        distances = distances.minimum((values - values[tiles, furthest][:, None]).norm(dim=-1))
    return kept

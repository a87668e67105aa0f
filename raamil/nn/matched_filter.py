"""A linear score of one token, learnt from the labels of whole bags: after MI-SMF (Zare, Jiao and Glenn, 2018).

Filters are found among whitened tokens, where the other classes' tokens have unit variance in every direction.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from raamil.nn.products import linear

SHRINKAGE = 0.1
"""This share of the mean variance is added to every feature's."""
CANDIDATES, SEEDS_A_BAG, SEEDS_KEPT, REFINEMENTS = 256, 4, 8, 3
OTHERS_PULL = 0.5
"""How much of the other side's best tokens, or of the cells marked as normal, is taken off a filter."""
_MOST_SEEDS, _MOST_DIRECTIONS, _ROWS_AT_ONCE = 1024, 512, 8192


@dataclass(frozen=True)
class Whitening:
    centre: Tensor
    matrix: Tensor
    sketch: Tensor
    """Gives whitened lengths: exactly, or for very wide tokens along random directions."""

    @classmethod
    def of_the_rest(cls, by_class: Sequence[Sequence[Tensor]]) -> list["Whitening"]:
        """For each class, that of the other classes' bags of tokens."""
        origin = by_class[0][0].float().mean(0)  # Near the tokens, so that float32 keeps their variance.
        moments = torch.stack([_moments(bags, origin) for bags in by_class])
        whitenings = []
        for rest in moments.sum(0) - moments:
            means = rest / rest[0, 0]
            offset = means[0, 1:]
            whitenings.append(cls._of(origin + offset.float(), means[1:, 1:] - offset.outer(offset)))
        return whitenings

    @classmethod
    def _of(cls, centre: Tensor, covariance: Tensor) -> "Whitening":
        variances, axes = torch.linalg.eigh(covariance)
        matrix = (axes * (variances.clamp_min(0) + SHRINKAGE * variances.mean() + 1e-12).rsqrt()).float()
        random = torch.randn(
            len(matrix), min(len(matrix), _MOST_DIRECTIONS), generator=torch.Generator().manual_seed(0)
        )
        return cls(centre, matrix, matrix @ torch.linalg.qr(random).Q)

    def __call__(self, tokens: Tensor) -> Tensor:
        return linear(tokens - self.centre, self.matrix.T)

    def longest(self, tokens: Tensor, count: int) -> Tensor:
        """(up to count, D): the longest first, whitened."""
        lengths = [linear(part - self.centre, self.sketch.T).norm(dim=1) for part in tokens.split(_ROWS_AT_ONCE)]
        return self(tokens[torch.cat(lengths).topk(min(count, len(tokens))).indices])

    def undone(self, filters: Tensor) -> tuple[Tensor, Tensor]:
        """Whitened (..., D) -> the weights and offsets that give the same scores of the tokens as they are."""
        weights = filters @ self.matrix.T
        return weights, -(weights @ self.centre)


class FilterSearch:
    """Finds a filter whose highest score tells the ``own`` bags from the others."""

    def __init__(self, candidates: list[Tensor], in_class: Tensor) -> None:
        """``candidates`` are each bag's longest whitened tokens."""
        self._candidates, self._in_class = candidates, in_class
        places = [(bag, rank) for rank in range(SEEDS_A_BAG) for bag in in_class.nonzero().ravel().tolist()]
        places = [(bag, rank) for bag, rank in places if rank < len(candidates[bag])][:_MOST_SEEDS]
        self._seeds = normalize(torch.stack([candidates[bag][rank] for bag, rank in places]))
        self._seed_bags = torch.tensor([bag for bag, _ in places])
        self._seed_scores = torch.stack([linear(each, self._seeds).amax(0) for each in candidates])

    def best(self, among: Tensor) -> Tensor:
        """(D,), of unit length, from only those bags."""
        bags, in_class = [self._candidates[n] for n in among.nonzero().ravel().tolist()], self._in_class[among]
        usable = among[self._seed_bags]
        merits = _auc(self._seed_scores[among][:, usable], in_class)
        filters = self._seeds[usable][merits.argsort(descending=True, stable=True)[:SEEDS_KEPT]]
        for _ in range(REFINEMENTS):
            tokens = torch.stack([bag[(bag @ filters.T).argmax(0)] for bag in bags])
            filters = normalize(tokens[in_class].mean(0) - OTHERS_PULL * tokens[~in_class].mean(0))
        return filters[_auc(torch.stack([(bag @ filters.T).amax(0) for bag in bags]), in_class).argmax()]


def filter_of_marks(abnormal: Tensor, normal: Tensor) -> Tensor:
    """From the whitened tokens under each kind of mark. There may be no normal ones."""
    return normalize(abnormal.mean(0) - OTHERS_PULL * normal.sum(0) / max(len(normal), 1), dim=0)


def highest(tokens: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
    return scores(tokens, weights, offsets).amax(0)


def scores(tokens: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
    """(tokens, filters)."""
    return torch.cat([part.float() @ weights.T + offsets for part in tokens.split(_ROWS_AT_ONCE)])


def _moments(bags: Sequence[Tensor], origin: Tensor) -> Tensor:
    """(1 + D, 1 + D): the tokens' count, their sum, and the sums of their products."""
    total = torch.zeros(1 + len(origin), 1 + len(origin), dtype=torch.float64)
    for tokens in bags:
        rows = pad(tokens.float() - origin, (1, 0), value=1)
        total += linear(rows.T, rows.T)
    return total


def _auc(bag_scores: Tensor, in_class: Tensor) -> Tensor:
    """(bags, filters) -> for each filter, a number that rises with its AUC. Ties go to the wider gap."""
    ranks = bag_scores.argsort(dim=0, stable=True).argsort(dim=0)[in_class].sum(0)
    return ranks.double() + (bag_scores[in_class].mean(0) - bag_scores[~in_class].mean(0)).double().div(100).sigmoid()

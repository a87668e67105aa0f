"""A patient's tokens, and where each lies. Images, tiles, slides and feature files all become one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from raamil.images.evidence import Evidence
from raamil.images.marks import Mark, by_source, tokens_under
from raamil.images.positions import Frame, Grid


@dataclass(frozen=True)
class Bag:
    """The grids may differ in size and have holes. In the paper's bag each is one full 14 x 14 grid."""

    tokens: Tensor
    """(N, D) in float16, source by source."""
    places: Tensor
    """(N, 3): each token's source, and its row and column there."""
    frames: tuple[Frame, ...]
    """One for each source."""

    @classmethod
    def of_source(cls, tokens: Tensor, cells: Tensor, frame: Frame) -> "Bag":
        """``cells`` is (N, 2): rows and columns."""
        source = torch.zeros(len(cells), 1, dtype=torch.int64)
        return cls(tokens, torch.hstack([source, cells]), (frame,))

    @classmethod
    def of_full_grid(cls, tokens: Tensor, frame: Frame) -> "Bag":
        return cls.of_source(tokens, all_cells(frame.grid), frame)

    @classmethod
    def of_sources(cls, sources: Sequence["Bag"]) -> "Bag":
        """One bag from bags of one source each."""
        places = [bag.places + torch.tensor([number, 0, 0]) for number, bag in enumerate(sources)]
        frames = tuple(bag.frames[0] for bag in sources)
        return cls(torch.cat([bag.tokens for bag in sources]), torch.cat(places), frames)

    @property
    def blank(self) -> bool:
        return all(frame.blank for frame, count in zip(self.frames, self.counts, strict=True) if count)

    @property
    def counts(self) -> list[int]:
        """How many tokens each source has. ``--max-tiles`` can leave one with none."""
        return self.places[:, 0].bincount(minlength=len(self.frames)).tolist()

    def by_source(self) -> list[Tensor]:
        """The tokens of each source that has any."""
        return [tokens for tokens in self.tokens.split(self.counts) if len(tokens)]

    def evidence(self, values: np.ndarray) -> tuple[Evidence, ...]:
        """(tokens,), or (tokens, classes) -> each source's."""
        parts = zip(self.frames, self._cells(), np.split(values, np.cumsum(self.counts)[:-1]), strict=True)
        if values.ndim == 1:
            return tuple(Evidence(*part) for part in parts)
        return tuple(
            Evidence(frame, cells, shares.sum(axis=1), shares.argmax(axis=1)) for frame, cells, shares in parts
        )

    def under(self, marks: Sequence[Mark]) -> Tensor:
        """(marks, D): the mean of the tokens under each. A mark with none, as on a tile left unread, has no row."""
        grouped = by_source(marks)
        means = [
            tokens[numbers].float().mean(0, keepdim=True)
            for frame, cells, tokens in zip(self.frames, self._cells(), self.tokens.split(self.counts), strict=True)
            for numbers in tokens_under(grouped[frame.source], frame, cells)
            if len(numbers)
        ]
        return torch.cat([torch.empty(0, self.tokens.shape[1]), *means])

    def _cells(self) -> list[np.ndarray]:
        return [cells.numpy() for cells in self.places[:, 1:].split(self.counts)]

    def mean_token(self) -> np.ndarray:
        """The mean of the sources' means."""
        return np.mean([tokens.float().mean(0).numpy() for tokens in self.by_source()], axis=0, dtype=float)

    def chunks(self, most_sources: int, enough_tokens: int) -> Iterator[slice]:
        """Runs of whole sources, so that no token is parted from its neighbours."""
        start = end = sources = 0
        for count in filter(None, self.counts):
            end += count
            sources += 1
            if sources == most_sources or end - start >= enough_tokens or end == len(self.tokens):
                yield slice(start, end)
                start, sources = end, 0


def all_cells(grid: Grid) -> Tensor:
    """(rows * columns, 2), row by row."""
    rows, columns = grid
    return torch.cartesian_prod(torch.arange(rows), torch.arange(columns))

"""The token cache: one file for each source, shared by every study and worker.

An entry is raw little-endian arrays followed by their CRC-32:

    KEY.tokens    float16 tokens (N, D), and then their int32 rows and columns (N, 2)
    KEY.k3        for k = 3, float32 distances (N, k * k), and then the neighbours' int32 index (N, k * k)

Where every source is one full grid, the second array is the same for all and is left out. Training reads entries
step by step and keeps only a bounded amount, so the cohort need not fit in memory.
"""

import os
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from raamil.errors import MachineError
from raamil.files import write_atomically
from raamil.images.positions import Frame, Grid
from raamil.nn.bag import Bag
from raamil.nn.neighbours import grid_index, neighbour_distances, neighbour_index

FORMAT = 1
_CHECKSUM_BYTES = 4


@dataclass(frozen=True)
class Blocks:
    """A bag as a training step takes it: see ``nn/network.py``. Vanilla MIL needs only the tokens."""

    tokens: Tensor
    """(blocks, tokens, D), float16."""
    distances: Tensor | None = None
    """(blocks, tokens, k * k)."""
    index: Tensor | None = None
    """(tokens, k * k)."""
    places: Tensor | None = None
    """(tokens, 3), for a user's own model, which takes them in place of neighbours."""

    @property
    def inputs(self) -> tuple[Tensor | None, ...]:
        """The arguments of a network's forward pass."""
        if self.places is None:
            return self.tokens.float(), self.distances, self.index
        return self.tokens.float(), self.places

    @property
    def count(self) -> int:
        """How many tokens are pooled. Those past the index's length are only neighbours."""
        return len(self.tokens) * (self.tokens.shape[1] if self.index is None else len(self.index))

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in vars(self).values() if part is not None)

    def to(self, device: torch.device) -> "Blocks":
        return Blocks(**{name: part.to(device) for name, part in vars(self).items() if part is not None})


@dataclass(frozen=True)
class TokenCache:
    """The tokens of one encoder and view under ``root``, keyed by the hash of a source's content."""

    root: Path
    encoder: str
    """The hash of the encoder's weights and preprocessing, and of the view."""
    grid: Grid | None
    """The full grid that every source has, or ``None`` where they differ."""
    width: int

    @property
    def token_bytes(self) -> int:
        """What one token takes in its entry."""
        return 2 * self.width + (0 if self.grid else 8)

    def path(self, key: str, kernel_size: int | None = None) -> str:
        """The entry with a source's tokens, or with their distances for one k."""
        suffix = "tokens" if kernel_size is None else f"k{kernel_size}"
        return f"{self.root}/tokens-v{FORMAT}/{self.encoder}/{key[:2]}/{key}.{suffix}"

    def holds(self, key: str, kernel_size: int | None = None) -> bool:
        """Whether the entry is there and undamaged."""
        try:
            entry = memoryview(Path(self.path(key, kernel_size)).read_bytes())
        except FileNotFoundError:
            return False
        content = entry[:-_CHECKSUM_BYTES]
        checksum = entry[-_CHECKSUM_BYTES:]
        return len(content) > 0 and checksum == _checksum(content)

    def store(self, key: str, values: Tensor, positions: Tensor | None = None, kernel_size: int | None = None) -> None:
        """Write an entry's two arrays. A full grid does not need the second."""
        content = values.contiguous().numpy().tobytes()
        if not self.grid:
            assert positions is not None
            content += positions.int().contiguous().numpy().tobytes()
        write_atomically(Path(self.path(key, kernel_size)), content + _checksum(content))

    def prepare(self, keys: Sequence[str], kernel_size: int | None) -> None:
        """Check these sources' tokens, and compute any of their distances that are missing or damaged."""
        for key in keys:
            if not self.holds(key):
                raise MachineError(f"The cache entry {self.path(key)} is missing or damaged.")
            if kernel_size is not None and not self.holds(key, kernel_size):
                source = self.bag([key])
                index = neighbour_index(source.places, kernel_size)
                distances = neighbour_distances(source.tokens[None].float(), index)
                self.store(key, distances, index, kernel_size)

    def bag(self, keys: Sequence[str]) -> Bag:
        """The cache does not keep the sources' boxes."""
        counts = self.counts(keys)
        tokens = np.empty((sum(counts), self.width), np.float16)
        cells = np.empty((len(tokens), 2), np.int32)
        frames = []
        for key, span in zip(keys, _spans(counts), strict=True):
            if self.grid:
                cells[span] = np.indices(self.grid).reshape(2, -1).T
            self._read(key, None, tokens[span], cells[span])
            frames.append(Frame(tuple((cells[span].max(axis=0) + 1).tolist())))
        places = np.column_stack([np.repeat(np.arange(len(keys)), counts), cells])
        return Bag(torch.from_numpy(tokens), torch.from_numpy(places), tuple(frames))

    def tokens(self, keys: Sequence[str]) -> Tensor:
        """(blocks, tokens, D), float16."""
        return self.blocks(keys, None).tokens

    def blocks(self, keys: Sequence[str], kernel_size: int | None) -> Blocks:
        """A block for each full grid, and otherwise one block of all. The keys must have been ``prepare``d."""
        spans = _spans(self.counts(keys))
        shape = (len(keys) if self.grid else 1, -1)

        tokens = torch.empty(spans[-1].stop, self.width, dtype=torch.float16)
        for key, span in zip(keys, spans, strict=True):
            self._read(key, None, tokens.numpy()[span])
        if kernel_size is None:
            return Blocks(tokens.unflatten(0, shape))

        distances = np.empty((len(tokens), kernel_size**2), np.float32)
        index = np.empty_like(distances, np.int32)
        for key, span in zip(keys, spans, strict=True):
            self._read(key, kernel_size, distances[span], index[span])
            if not self.grid:
                np.add(index[span], span.start, out=index[span], where=index[span] >= 0)
        shared = grid_index(self.grid, kernel_size) if self.grid else torch.from_numpy(index)
        return Blocks(tokens.unflatten(0, shape), torch.from_numpy(distances).unflatten(0, shape), shared)

    def counts(self, keys: Sequence[str]) -> list[int]:
        """How many tokens each entry has."""
        if self.grid:
            return [self.grid[0] * self.grid[1]] * len(keys)
        sizes = (os.path.getsize(self.path(key)) for key in keys)  # noqa: PTH202  (as in ``_read``)
        return [(size - _CHECKSUM_BYTES) // self.token_bytes for size in sizes]

    def _read(self, key: str, kernel_size: int | None, *arrays: np.ndarray) -> None:
        """Fill ``arrays`` from the entry. A full grid's has only the first."""
        path = self.path(key, kernel_size)
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123  (a Path costs as much as the read)
            for array in arrays[:1] if self.grid else arrays:
                if file.readinto(array.view(np.uint8).data) != array.nbytes:
                    raise MachineError(f"The cache entry {path} is damaged.")


def _spans(counts: Sequence[int]) -> list[slice]:
    return [slice(start, end) for start, end in pairwise(accumulate(counts, initial=0))]


def _checksum(content: bytes | memoryview) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_BYTES, "little")

"""The token cache: one small file an image, shared by every study and worker.

An entry is raw little-endian values followed by their CRC-32. Training reads entries step by step,
so the system's page cache holds the only copy, and the cohort need not fit in memory.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from raamil.errors import MachineError
from raamil.files import write_atomically
from raamil.nn.neighbours import Grid, neighbour_distances

FORMAT = 1


@dataclass(frozen=True)
class TokenCache:
    """One encoder's tokens under ``root``, keyed by the hash of an image's pixels."""

    root: Path
    encoder: str
    """The hash of the encoder's weights and preprocessing."""
    grid: Grid
    width: int

    def path(self, key: str, kernel_size: int | None = None) -> str:
        """The entry with an image's float16 tokens, or with their float32 distances for one k."""
        suffix = "tokens" if kernel_size is None else f"k{kernel_size}"
        return f"{self.root}/tokens-v{FORMAT}/{self.encoder}/{key[:2]}/{key}.{suffix}"

    def holds(self, key: str, kernel_size: int | None = None) -> bool:
        """Whether the entry is there and undamaged."""
        try:
            entry = Path(self.path(key, kernel_size)).read_bytes()
        except FileNotFoundError:
            return False
        return len(entry) > 4 and entry[-4:] == _checksum(memoryview(entry)[:-4])

    def store(self, key: str, values: Tensor, kernel_size: int | None = None) -> None:
        content = values.contiguous().numpy().tobytes()
        write_atomically(Path(self.path(key, kernel_size)), content + _checksum(content))

    def prepare(self, keys: Sequence[str], kernel_size: int | None) -> None:
        """Check these images' tokens, and compute any of their distances that are missing or damaged."""
        for key in keys:
            if not self.holds(key):
                raise MachineError(f"The cache entry {self.path(key)} is missing or damaged.")
            if kernel_size is not None and not self.holds(key, kernel_size):
                distances = neighbour_distances(self.tokens([key]).float(), self.grid, kernel_size)
                self.store(key, distances, kernel_size)

    def tokens(self, keys: Sequence[str]) -> Tensor:
        """(images, tokens, D), float16."""
        return self._read(keys, None, self.width, torch.float16)

    def distances(self, keys: Sequence[str], kernel_size: int) -> Tensor:
        """(images, tokens, k * k), float32."""
        return self._read(keys, kernel_size, kernel_size**2, torch.float32)

    def _read(self, keys: Sequence[str], kernel_size: int | None, width: int, dtype: torch.dtype) -> Tensor:
        bag = torch.empty(len(keys), self.grid[0] * self.grid[1], width, dtype=dtype)
        for key, image in zip(keys, bag.numpy(), strict=True):
            path = self.path(key, kernel_size)
            with open(path, "rb", buffering=0) as file:  # noqa: PTH123  (a Path costs as much as the read)
                if file.readinto(image.view(np.uint8).data) != image.nbytes:
                    raise MachineError(f"The cache entry {path} is damaged.")
        return bag


def _checksum(content: bytes | memoryview) -> bytes:
    return zlib.crc32(content).to_bytes(4, "little")

"""The one way from files to tokens, for training, the hold-out, ``predict`` and the server."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from raamil.devices import full_precision, one_thread, turn_on
from raamil.errors import InputError
from raamil.features.cache import TokenCache
from raamil.features.encoder import Encoder
from raamil.features.foreign import ForeignEncoder
from raamil.features.tiles import Cutter, SourceFile, Tiles, choose
from raamil.features.view import View
from raamil.files import cache_root, fingerprint
from raamil.images.decoding import decoded
from raamil.images.facts import pixel_key
from raamil.images.feature_files import read_features
from raamil.images.slides import inspect_slide, is_slide
from raamil.nn.bag import Bag, Frame, Grid, all_cells
from raamil.parallel import Progress, in_threads

_turn = threading.RLock()


@contextmanager
def repeatable_inference() -> Iterator[None]:
    """One caller at a time, with a piece on each core.

    That scales better than all the cores on one piece, and gives the same bits whatever the cores and the load.
    """
    with _turn, one_thread(), full_precision():
        yield


@dataclass(frozen=True)
class Piece:
    """What one thread encodes at a time: an image, a feature file, or some of a slide's tiles."""

    encode: Callable[[], Bag]
    tiles: int | None = None
    """How many it has, where that is known before it is encoded."""


@dataclass(frozen=True)
class Tokeniser:
    encoder: Encoder | ForeignEncoder
    view: View

    @cached_property
    def shape(self) -> tuple[Grid, int]:
        """The grid and the width of one tile's tokens."""
        if isinstance(self.encoder, ForeignEncoder):
            return (1, 1), self.encoder.width
        (rows, columns), width = self.encoder.shape(self.view.layer)
        side = self.view.tile_tokens or max(rows, columns)
        return (min(rows, side), min(columns, side)), width

    @property
    def layers(self) -> tuple[int | None, ...]:
        """A bag's tokens are these layers' side by side, the view's own first. They all have one ``shape``."""
        return (self.view.layer, *(self.view.layers or ()))

    def place_of(self, layer: int) -> int:
        """Where a network's ``layer`` is among them. 0, and the last layer by its number, are the view's own."""
        return self.layers.index(layer) if layer in self.layers else 0

    def layer_of(self, bag: Bag, layer: int = 0) -> Bag:
        return replace(bag, tokens=bag.tokens.split(self.shape[1], dim=1)[self.place_of(layer)])

    @property
    def caches(self) -> list[TokenCache]:
        """One for each layer, so that studies share whichever they have in common."""
        whole_images = isinstance(self.encoder, Encoder) and self.view.tile is None
        grid, width = self.shape
        caches = []
        for layer in self.layers:
            # The most tiles are part of each entry's own key.
            changes = replace(self.view, max_tiles=None, layer=layer, layers=None).changes()
            changes = {"side" if key == "tile_tokens" else key: value for key, value in changes.items()}  # As stored.
            name = fingerprint([self.encoder.fingerprint, changes]) if changes else self.encoder.fingerprint
            caches.append(TokenCache(cache_root(), name, grid if whole_images else None, width))
        return caches

    @property
    def cache(self) -> TokenCache:
        return self.caches[0]

    def cached_bag(self, keys: Sequence[str]) -> Bag:
        """The bag of a patient whose sources have these ``token_keys``, and have been encoded."""
        bags = [cache.bag(self.view.entries(keys)) for cache in self.caches]
        return replace(bags[0], tokens=torch.hstack([bag.tokens for bag in bags]))

    @property
    def cutter(self) -> Cutter:
        assert isinstance(self.encoder, Encoder)
        return Cutter(self.encoder, self.view, self.shape[0])

    def given(self, **facts: Any) -> "Tokeniser":
        """The same, with what a user says of the files at hand. ``None`` changes nothing."""
        changes = {name: value for name, value in facts.items() if value is not None}
        return replace(self, view=replace(self.view, **changes))

    def bag(self, files: Sequence[SourceFile], progress: Progress | None = None) -> Bag:
        """One patient's tokens, with the sources in the order given."""
        if not files:
            raise InputError("A patient needs at least one image.")
        with repeatable_inference():
            sources = [self.pieces(file, quota) for file, quota in zip(files, self._quotas(files), strict=True)]
            pieces = [piece for source in sources for piece in source]
            encoded = iter(in_threads(lambda piece: piece.encode(), pieces, progress))
        return Bag.of_sources([self.joined([next(encoded) for _ in source]) for source in sources])

    def pieces(self, file: SourceFile, quota: int | None) -> list[Piece]:
        """The work that one source takes, if it may give ``quota`` tiles."""
        if quota == 0:
            return []
        if isinstance(self.encoder, ForeignEncoder):
            return [Piece(partial(_feature_bag, self.encoder, file, quota))]
        if isinstance(file.content, Path) and is_slide(file.content):
            parts = self.cutter.slide(file.content, quota)
            return [Piece(partial(self._encode, opened), count) for count, opened in parts]
        return [Piece(partial(self._encode, partial(self.cutter.image, file, quota)))]

    def joined(self, pieces: Sequence[Bag]) -> Bag:
        """One source from its encoded pieces."""
        if not pieces:
            width = self.shape[1] * len(self.layers)
            return Bag.of_full_grid(torch.empty(0, width, dtype=torch.float16), Frame((0, 0)))
        tokens, places = torch.cat([bag.tokens for bag in pieces]), torch.cat([bag.places for bag in pieces])
        return Bag(tokens, places, pieces[0].frames)

    def _encode(self, opened: Callable[[], AbstractContextManager[Tiles]]) -> Bag:
        encoder, tile_grid = self.cutter.encoder, self.shape[0]

        def encode(batch: Tensor) -> Tensor:
            with turn_on(encoder.device):
                by_layer = [_pooled(grids, tile_grid) for grids in encoder.grids(batch, self.layers)]
                return encoder.rounded(torch.cat(by_layer, dim=-1))

        with opened() as tiles:
            tokens = torch.cat([encode(batch) for batch in encoder.batches(tiles.images)]).flatten(0, 1)
        corners = torch.from_numpy(tiles.cells) * torch.tensor(tile_grid)
        cells = (corners[:, None] + all_cells(tile_grid)).flatten(0, 1)
        inside = (cells < torch.tensor(tiles.frame.grid)).all(dim=1)
        return Bag.of_source(tokens[inside], cells[inside], tiles.frame)

    def _quotas(self, files: Sequence[SourceFile]) -> list[int | None]:
        quotas = self.view.quotas(len(files))
        if 0 not in quotas:
            return quotas
        keys = in_threads(self._key, files)  # Their content decides which are left out, and not their order.
        order = sorted(range(len(files)), key=keys.__getitem__)
        return [quota for _, quota in sorted(zip(order, quotas, strict=True))]

    def _key(self, file: SourceFile) -> str:
        if isinstance(self.encoder, ForeignEncoder):
            return read_features(file.readable, file.name).key
        if isinstance(file.content, Path) and is_slide(file.content):
            return inspect_slide(file.content, self.view.slide_mpp).key
        with decoded(file.readable, file.name) as image:
            return pixel_key(image)


def _pooled(grids: Tensor, grid: Grid) -> Tensor:
    """(tiles, rows, columns, D), averaged down to ``grid``."""
    if grids.shape[1:3] == grid:
        return grids
    return functional.adaptive_avg_pool2d(grids.permute(0, 3, 1, 2), grid).permute(0, 2, 3, 1)


def _feature_bag(encoder: ForeignEncoder, file: SourceFile, quota: int | None) -> Bag:
    """A token for each row of the file. With no coordinates, they stand in one column."""
    features = read_features(file.readable, file.name)
    encoder.check(file.name, features.values.shape[1], features.extractor, features.places is not None)
    if features.places is None:
        frame = Frame((len(features.values), 1))
        cells = all_cells(frame.grid)
    else:
        cells = torch.from_numpy(features.places).long()
        rows, columns = (cells.amax(0) + 1).tolist()
        left, top = features.origin
        right, bottom = left + columns * features.step, top + rows * features.step
        frame = Frame((rows, columns), (round(left), round(top), round(right), round(bottom)))
    # A model that knows no coordinates keeps the same rows of a file, whether that has them or not.
    listed = cells if encoder.placed else all_cells((len(cells), 1))
    kept = choose(listed.numpy(), quota, clustered=encoder.placed)
    corners = None if features.corners is None else features.corners[kept]
    return Bag.of_source(
        torch.from_numpy(features.values[kept]), cells[kept], replace(frame, corners=corners, blank=features.blank)
    )

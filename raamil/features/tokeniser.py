"""The one way from files to tokens, for training, the hold-out, ``predict`` and the server."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from raamil.devices import full_precision, one_thread
from raamil.errors import InputError
from raamil.features import foreign
from raamil.features.cache import TokenCache
from raamil.features.encoder import Encoder
from raamil.features.foreign import ForeignEncoder
from raamil.features.view import View
from raamil.files import cache_root, fingerprint
from raamil.images.positions import Frame, Grid
from raamil.nn.bag import Bag, all_cells
from raamil.parallel import Progress, in_threads
from raamil.sources.source import Piece, Source
from raamil.sources.tiles import Cut, Tiles

AnyEncoder = Encoder | ForeignEncoder

_turn = threading.RLock()
_TILES_AT_ONCE = 64


@contextmanager
def repeatable_inference() -> Iterator[None]:
    """One caller at a time, with a piece on each core.

    That scales better than all the cores on one piece, and gives the same bits whatever the cores and the load.
    """
    with _turn, one_thread(), full_precision():
        yield


Keep = Callable[[int, Bag], None]
Encoding = Callable[["Tokeniser", Sequence[Piece], Keep, Progress | None], None]
"""Encodes the pieces somewhere, and hands over each bag with its piece's index, from any thread.

It tells the progress on the caller's thread, which is where a request to stop is heard.
"""


def on_this_machine(tokeniser: "Tokeniser", pieces: Sequence[Piece], keep: Keep, progress: Progress | None) -> None:
    def encode(index: int) -> None:
        keep(index, tokeniser.encode(pieces[index]))

    with repeatable_inference():
        in_threads(encode, range(len(pieces)), progress)


def saved_encoder(folder: Path) -> AnyEncoder:
    return ForeignEncoder.load(folder) if (folder / foreign.FILE).exists() else Encoder.load(folder)


@dataclass(frozen=True)
class Tokeniser:
    encoder: AnyEncoder
    view: View

    @cached_property
    def shape(self) -> tuple[Grid, int]:
        """The grid and the width of one tile's tokens."""
        (rows, columns), width = self.encoder.shape(self.view.layer)
        most = self.view.tile_tokens or max(rows, columns)
        return (min(rows, most), min(columns, most)), width

    @property
    def layers(self) -> tuple[int | None, ...]:
        """A bag's tokens are these layers' side by side, the view's own first. They all have one ``shape``."""
        return (self.view.layer, *(self.view.layers or ()))

    def index_of(self, layer: int | None) -> int:
        """A layer's place in ``layers``. One that is not there stands for the view's layer."""
        return self.layers.index(layer) if layer in self.layers else 0

    def layer_of(self, bag: Bag, layer: int | None = None) -> Bag:
        return replace(bag, tokens=bag.tokens.split(self.shape[1], dim=1)[self.index_of(layer)])

    def covers(self, other: "Tokeniser") -> bool:
        """Whether this one's bags hold all the tokens of the other's."""
        alike = replace(other.view, layer=self.view.layer, layers=self.view.layers) == self.view
        return alike and set(other.layers) <= set(self.layers)

    def part_of(self, bag: Bag, covered: "Tokeniser") -> Bag:
        if covered.layers == self.layers:
            return bag
        return replace(bag, tokens=torch.hstack([self.layer_of(bag, layer).tokens for layer in covered.layers]))

    @property
    def caches(self) -> list[TokenCache]:
        """One for each layer, so that studies share whichever they have in common."""
        tile_grid, width = self.shape
        grid = self.encoder.common_grid(tile_grid, self.view.tile)
        caches = []
        for layer in self.layers:
            # The most tiles are part of each entry's own key.
            changes = replace(self.view, max_tiles=None, layer=layer, layers=None).changes()
            changes = {"side" if key == "tile_tokens" else key: value for key, value in changes.items()}  # As stored.
            name = fingerprint([self.encoder.fingerprint, changes]) if changes else self.encoder.fingerprint
            caches.append(TokenCache(cache_root(), name, grid, width))
        return caches

    @property
    def cache(self) -> TokenCache:
        return self.caches[0]

    def cached_bag(self, keys: Sequence[str]) -> Bag:
        """The bag of a patient whose sources have these ``token_keys``, and have been encoded."""
        bags = [cache.bag(self.view.entries(keys)) for cache in self.caches]
        return replace(bags[0], tokens=torch.hstack([bag.tokens for bag in bags]))

    def frames(self, sources: Sequence[Source]) -> tuple[Frame, ...]:
        """Where a cached bag's tokens lie, which the cache leaves out. ``sources`` are in the order of their keys."""
        shares = zip(sources, self.quotas(sources), strict=True)
        return tuple(replace(each.frame(self.cut, quota), source=each.key) for each, quota in shares if quota != 0)

    @property
    def cut(self) -> Cut:
        view = self.view
        encoder = self.encoder
        tiling = (view.tile, view.mpp, view.stain, view.edge_strips)
        return Cut(self.shape[0], encoder.input_size, *tiling, encoder.placed, view.unlike)

    def given(self, **facts: Any) -> "Tokeniser":
        """The same, with what a user says of the files at hand. ``None`` changes nothing."""
        changes = {name: value for name, value in facts.items() if value is not None}
        return replace(self, view=replace(self.view, **changes))

    def bag(self, sources: Sequence[Source], encoding: Encoding = on_this_machine) -> Bag:
        """One patient's tokens, with the sources in the order given."""
        if not sources:
            raise InputError("A patient needs at least one image.")
        by_source = list(map(self.pieces, sources, self.quotas(sources)))
        encoded: dict[int, Bag] = {}
        encoding(self, list(chain.from_iterable(by_source)), encoded.__setitem__, None)
        in_order = (encoded[index] for index in range(len(encoded)))
        bag = Bag.of_sources([self._joined([next(in_order) for _ in pieces]) for pieces in by_source])
        frames = tuple(replace(frame, source=source.key) for frame, source in zip(bag.frames, sources, strict=True))
        return replace(bag, frames=frames)

    def coverage(self, sources: Sequence[Source]) -> float:
        """The share of a patient's tiles of specimen that their bag holds."""
        if self.view.max_tiles is None:
            return 1.0
        counter = self.given(unlike=1)  # Tiles that are only counted may be past the limit on tokens.
        held = sum(map(self._tiles, sources, self.quotas(sources)))
        return held / sum(counter._tiles(source, None) for source in sources)

    def _tiles(self, source: Source, quota: int | None) -> int:
        count = 0
        for piece in self.pieces(source, quota):
            with piece.opened() as tiles:
                count += len(tiles.cells)
        return count

    def pieces(self, source: Source, quota: int | None) -> list[Piece]:
        """A source's pieces, with at most ``quota`` tiles between them."""
        return [] if quota == 0 else self.encoder.checked(source).pieces(self.cut, quota)

    def encode(self, piece: Piece) -> Bag:
        tile_grid = self.shape[0]
        with piece.opened() as tiles:
            cells = (torch.from_numpy(tiles.cells) * torch.tensor(tile_grid))[:, None] + all_cells(tile_grid)
            inside = (cells < torch.tensor(tiles.frame.grid)).all(dim=-1)
            if self.view.unlike:
                tokens, kept = self._unlike(tiles, inside, self.view.unlike)
                return Bag.of_source(tokens, cells[kept], tiles.frame)
            tokens = self.encoder.tokens(tiles, self.layers, tile_grid)
        return Bag.of_source(tokens.flatten(0, 1) if inside.all() else tokens[inside], cells[inside], tiles.frame)

    def _unlike(self, tiles: Tiles, inside: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """The tokens that are kept, and which those are. Whole grids are held for a few tiles at a time."""
        images = iter(tiles.images)
        tokens = []
        kept = []
        for allowed in inside.split(_TILES_AT_ONCE):
            grids = self.encoder.tokens(replace(tiles, images=islice(images, len(allowed))), self.layers, self.shape[0])
            kept.append(most_unlike(grids, allowed, count))
            tokens.append(grids[kept[-1]])
        return torch.cat(tokens), torch.cat(kept)

    def quotas(self, sources: Sequence[Source]) -> list[int | None]:
        """The most tiles of each source. Their content decides which are left out, and not their order."""
        quotas = self.view.quotas(len(sources))
        if 0 not in quotas:
            return quotas
        keys = in_threads(lambda source: source.key or source.described().key, sources)
        order = sorted(range(len(sources)), key=keys.__getitem__)
        quota_of = dict(zip(order, quotas, strict=True))
        return [quota_of[index] for index in range(len(sources))]

    def _joined(self, pieces: Sequence[Bag]) -> Bag:
        """One source from its encoded pieces."""
        if not pieces:
            width = self.shape[1] * len(self.layers)
            return Bag.of_full_grid(torch.empty(0, width, dtype=torch.float16), Frame((0, 0)))
        tokens = torch.cat([bag.tokens for bag in pieces])
        places = torch.cat([bag.places for bag in pieces])
        return Bag(tokens, places, pieces[0].frames)


def most_unlike(tokens: Tensor, allowed: Tensor, count: int) -> Tensor:
    """(tiles, tokens, D) -> (tiles, tokens): ``count`` of each tile's ``allowed`` tokens.

    It takes no labels, and lets one odd cell survive.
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

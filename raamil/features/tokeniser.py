"""The one way from files to tokens, for training, the hold-out, ``predict`` and the server."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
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
from raamil.sources.tiles import Cut

AnyEncoder = Encoder | ForeignEncoder

_turn = threading.RLock()


@contextmanager
def repeatable_inference() -> Iterator[None]:
    """One caller at a time, with a piece on each core.

    That scales better than all the cores on one piece, and gives the same bits whatever the cores and the load.
    """
    with _turn, one_thread(), full_precision():
        yield


Keep = Callable[[int, list[Bag]], None]
Encoding = Callable[["Tokeniser", Sequence[Piece], Keep, Progress | None], None]
"""Encodes the pieces somewhere, and hands over each one's bags with its index, from any thread.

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
    riders: Sequence[Callable[["Tokeniser"], "Tokeniser"]] = ()
    """Each gives the tokeniser that a member wants, given this one."""

    @cached_property
    def in_one_pass(self) -> list["Tokeniser"]:
        """This one, and then those of its riders that take other tokens of the very same tiles."""
        wanted = (rider(self) for rider in self.riders)
        return [self, *(each for each in wanted if self._has_the_tiles_of(each) and not self.covers(each))]

    def _has_the_tiles_of(self, other: "Tokeniser") -> bool:
        """How a tile is pooled can decide whether the last ones are read, and which are sampled."""
        view = self.view
        of_tokens = {name: getattr(view, name) for name in ("layer", "layers", "tile_tokens", "unlike")}
        is_sampled_alike = view.max_tiles is None or self.cut.clusters == other.cut.clusters
        is_cut_alike = view.edge_strips or self.shape[0] == other.shape[0]
        return replace(other.view, **of_tokens) == view and is_sampled_alike and bool(is_cut_alike)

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

    @cached_property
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
        return replace(bags[0], tokens=torch.hstack([bag.tokens for bag in bags])) if bags[1:] else bags[0]

    def frames(self, sources: Sequence[Source]) -> tuple[Frame, ...]:
        """Where a cached bag's tokens lie, which the cache leaves out. ``sources`` are in the order of their keys."""
        shares = zip(sources, self.quotas(sources), strict=True)
        frames = ((each, each.frame(self.cut, quota)) for each, quota in shares if quota != 0)
        return tuple(replace(frame, source=each.key, blank=each.blank) for each, frame in frames)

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

    def bags(self, sources: Sequence[Source], encoding: Encoding = on_this_machine) -> list[Bag]:
        """One patient's tokens for each of ``in_one_pass``, with the sources in the order given."""
        if not sources:
            raise InputError("A patient needs at least one image.")
        by_source = list(map(self.pieces, sources, self.quotas(sources)))
        encoded: dict[int, list[Bag]] = {}
        encoding(self, list(chain.from_iterable(by_source)), encoded.__setitem__, None)
        bags = []
        for number, tokeniser in enumerate(self.in_one_pass):
            in_order = iter([encoded[index][number] for index in range(len(encoded))])
            bag = Bag.of_sources([tokeniser._joined([next(in_order) for _ in pieces]) for pieces in by_source])
            frames = tuple(replace(frame, source=each.key) for frame, each in zip(bag.frames, sources, strict=True))
            bags.append(replace(bag, frames=frames))
        return bags

    def coverage(self, sources: Sequence[Source]) -> float:
        """The share of a patient's tiles of specimen that their bag holds."""
        if self.view.max_tiles is None:
            return 1.0
        counter = replace(
            self.given(unlike=1), riders=()
        )  # Tiles that are only counted may be past the limit on tokens.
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
        pieces = [] if quota == 0 else self.encoder.checked(source).pieces(self.cut, quota)
        for rider in self.in_one_pass[1:]:
            rider.cut.require_room(sum(piece.tiles for piece in pieces), source.path)
        return pieces

    def encode(self, piece: Piece) -> list[Bag]:
        """For each of ``in_one_pass``. Whole grids are held for one batch of tiles at a time."""
        together = self.in_one_pass
        with piece.opened() as tiles:
            frames = [tiles.frame, *(rider.cut.reframed(tiles) for rider in together[1:])]
            parts: list[list[tuple[Tensor, Tensor]]] = [[] for _ in together]
            corners = torch.from_numpy(tiles.cells)
            for batch in self.encoder.tokens(tiles, [(each.layers, each.shape[0]) for each in together]):
                count = len(batch[0])
                for each, frame, tokens, kept in zip(together, frames, batch, parts, strict=True):
                    kept.append(each._kept(tokens, corners[:count], frame))
                corners = corners[count:]
        joined = (map(torch.cat, zip(*kept, strict=True)) for kept in parts)
        return [Bag.of_source(tokens, cells, frame) for (tokens, cells), frame in zip(joined, frames, strict=True)]

    def _kept(self, tokens: Tensor, corners: Tensor, frame: Frame) -> tuple[Tensor, Tensor]:
        """Of (tiles, tokens, D), those that lie in the frame and that the view keeps; and their cells."""
        tile_grid = self.shape[0]
        cells = (corners * torch.tensor(tile_grid))[:, None] + all_cells(tile_grid)
        kept = (cells < torch.tensor(frame.grid)).all(dim=-1)
        if self.view.unlike:
            kept = most_unlike(tokens, kept, self.view.unlike)
        return tokens.flatten(0, 1) if kept.all() else tokens[kept], cells[kept]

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

"""Encoding what the token cache lacks. Every piece is stored as it is finished, so a kill loses little."""

import shutil
from collections.abc import Iterable
from itertools import accumulate, chain, product
from pathlib import Path

from raamil.cohort.patients import Patient
from raamil.errors import InputError, MachineError
from raamil.features.tokeniser import Encoding, Tokeniser, on_this_machine
from raamil.features.view import entry_key
from raamil.files import fingerprint
from raamil.nn.bag import Bag
from raamil.parallel import Progress, in_threads
from raamil.sources.former import former_keys
from raamil.sources.kinds import inspect_file
from raamil.sources.source import Piece, Source


def require_unchanged(source: Source, slide_mpp: float | None) -> None:
    now = inspect_file(source.path, slide_mpp)
    is_same = source.key == now.key or source.key in former_keys(now)
    if not is_same or source.geometry not in ("", now.geometry):
        raise InputError(f"{source.path} changed while it was being read. Run the command again.")


class Backlog:
    """The sources of these patients whose entries are missing or damaged."""

    def __init__(self, tokeniser: Tokeniser, patients: Iterable[Patient], progress: Progress | None = None) -> None:
        """``progress`` follows the search for tissue, which gives each slide's tiles."""
        self.tokeniser = tokeniser
        self._by_view = [each.caches for each in tokeniser.in_one_pass]
        self._caches = list(chain.from_iterable(self._by_view))
        self._cache = self._caches[0]
        wanted: dict[str, tuple[Source, int | None]] = {}
        for patient in patients:
            files = patient.sources_by_key
            for file, quota in zip(files, tokeniser.view.quotas(len(files)), strict=True):
                if quota != 0:
                    wanted[entry_key(file.token_key, quota)] = (file, quota)
        missing = [key for key in wanted if not self._held(key)]

        found = in_threads(lambda key: tokeniser.pieces(*wanted[key]), missing, progress)
        self._parts: dict[str, list[str]] = {}
        """The entries of a slide's pieces, which are joined once all are stored."""
        self._pieces: dict[str, Piece] = {}
        for key, pieces in zip(missing, found, strict=True):
            if len(pieces) > 1:
                tiles = sum(piece.tiles for piece in pieces)
                self._parts[key] = [fingerprint([key, tiles, number]) for number in range(len(pieces))]
            entries = zip(self._parts.get(key, [key]), pieces, strict=True)
            self._pieces |= {entry: piece for entry, piece in entries if not self._held(entry)}
        self.missing = len(missing)
        self.cached = len(wanted) - len(missing)
        held = self._cache.counts(list(wanted.keys() - missing))
        self.all_tiles = self.tiles + sum(held) / tokeniser.cut.tokens_a_tile
        """About how many these patients have, encoded or not."""

    @property
    def tiles(self) -> int:
        """At most this many are left to encode: an image's empty tiles are found only when it is decoded."""
        return sum(piece.tiles for piece in self._pieces.values())

    @property
    def nbytes(self) -> int:
        """The most that their tokens take."""
        views = zip(self.tokeniser.in_one_pass, self._by_view, strict=True)
        return self.tiles * sum(
            each.cut.tokens_a_tile * cache.token_bytes for each, caches in views for cache in caches
        )

    def require_room(self, kernel_sizes: Iterable[int]) -> int:
        """The bytes needed, with the distances that training adds for each k. Raises if the disk lacks them."""
        tokens = self.nbytes // self._cache.token_bytes
        bytes_a_neighbour = 4 if self._cache.grid else 8
        needed = self.nbytes + tokens * bytes_a_neighbour * sum(size**2 for size in kernel_sizes)
        folder = next(path for path in (self._cache.root, *self._cache.root.parents) if path.exists())
        if needed > (free := shutil.disk_usage(folder).free):
            raise MachineError(
                f"The tokens need up to {needed / 1e6:,.0f} MB in {self._cache.root}, and {free / 1e6:,.0f} MB are "
                "free. Make room (raamil clean shows the cache), set RAAMIL_CACHE to a folder on a larger disk, or "
                "start a study with --max-tiles."
            )
        return needed

    def encode(self, progress: Progress | None = None, encoding: Encoding = on_this_machine) -> None:
        """``progress`` counts tiles."""
        entries = list(self._pieces.items())
        tiles_by = list(accumulate(piece.tiles for _, piece in entries))

        def keep(index: int, bags: list[Bag]) -> None:
            key, piece = entries[index]
            require_unchanged(piece.source, self.tokeniser.view.slide_mpp)
            for caches, bag in zip(self._by_view, bags, strict=True):
                for cache, tokens in zip(caches, bag.tokens.split(caches[0].width, dim=1), strict=True):
                    cache.store(key, tokens, bag.places[:, 1:])

        def count_tiles(done: int, _: int) -> None:
            if progress:
                progress(tiles_by[done - 1], tiles_by[-1])

        encoding(self.tokeniser, list(self._pieces.values()), keep, count_tiles)
        for key, parts in self._parts.items():
            for cache in self._caches:
                whole = cache.bag(parts)
                cache.store(key, whole.tokens, whole.places[:, 1:])
            for cache, part in product(self._caches, parts):
                Path(cache.path(part)).unlink(missing_ok=True)

    def _held(self, key: str) -> bool:
        return all(cache.holds(key) for cache in self._caches)

"""Another tool's features of one slide: a token for each row."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from typing import ClassVar, Self

import numpy as np

from raamil.files import fingerprint
from raamil.images import feature_files
from raamil.images.likeness import likeness_of_features
from raamil.images.positions import Box, Frame
from raamil.sources.source import Piece, Source
from raamil.sources.tiles import Cut, Tiles, choose

_CENTRE_FEATURES = 64
_MOST_POSITION_COLUMNS = 6


@dataclass(frozen=True)
class FeatureFile(Source):
    suffixes: ClassVar = feature_files.SUFFIXES
    plural: ClassVar = "feature files"

    width: int = 0
    """Its values for each tile."""
    extractor: str = ""
    """The encoder that it names, if any."""
    tiling: str = ""
    """The size and the scale of its tiles, where it states them."""
    position_columns: tuple[int, ...] = ()
    """The columns, counted from 1, that hold the tiles' positions and no features."""
    placed: bool = False
    """Whether its tiles have coordinates."""
    centre: tuple[float, ...] = ()
    """The means of its first features."""

    def described(self) -> Self:
        bag = self._read()
        first = bag.values[:, :_CENTRE_FEATURES].astype(np.float32)
        return replace(
            self,
            key=bag.key,
            blank=bag.blank,
            count=len(bag.values),
            geometry="" if bag.places is None else fingerprint(bag.places.tobytes()),
            likeness="" if bag.blank else likeness_of_features(bag.values),
            width=bag.values.shape[1],
            extractor=bag.extractor,
            tiling=bag.tiling,
            position_columns=_position_columns(bag.values),
            placed=bag.places is not None,
            centre=tuple(first.mean(axis=0).tolist()),
        )

    def pieces(self, cut: Cut, quota: int | None) -> list[Piece]:
        most = min(self.count, quota or self.count)
        return [Piece(self, most, partial(FeatureFile._tiles, cut=cut, quota=quota))]

    def frame(self, cut: Cut, quota: int | None) -> Frame:
        with self._tiles(cut, quota) as tiles:
            return tiles.frame

    def most_tiles(self, cut: Cut) -> float:
        return self.count

    def extent(self) -> Box | None:
        """The slide's size is not known, and a cell may lie a little past the last tile."""
        box = self.frame(Cut((1, 1), (0, 0)), None).box
        return box and (min(box[0], 0), min(box[1], 0), round(box[2] * 1.1), round(box[3] * 1.1))

    def _read(self) -> feature_files.FeatureBag:
        return feature_files.read_features(self.readable, str(self.path))

    @contextmanager
    def _tiles(self, cut: Cut, quota: int | None) -> Iterator[Tiles]:
        """With no coordinates, the tokens stand in one column."""
        bag = self._read()
        numbers = np.arange(len(bag.values))
        in_a_column = np.column_stack([numbers, np.zeros_like(numbers)])
        cells = in_a_column if bag.places is None else bag.places
        # A model that knows no coordinates keeps the same rows of a file, whether that has them or not.
        kept = choose(cells if cut.placed else in_a_column, quota, clustered=cut.placed)
        rows, columns = (cells.max(axis=0) + 1).tolist()
        frame = Frame((rows, columns), blank=bag.blank)
        if bag.corners is not None:
            left, top = bag.corners.min(axis=0).tolist()
            box = (round(left), round(top), round(left + columns * bag.step), round(top + rows * bag.step))
            frame = replace(frame, box=box, corners=bag.corners[kept])
        yield Tiles(frame, cells[kept], features=bag.values[kept])


def _position_columns(values: np.ndarray) -> tuple[int, ...]:
    """The first or last few columns, if they hold whole numbers and the rest do not. Columns of zeros do not count."""
    sample = values[:: max(len(values) // 256, 1)].astype(np.float32)
    whole = (sample == np.rint(sample)).all(axis=0) & sample.any(axis=0)
    if len(sample) < 4 or whole.mean() > 0.25:
        return ()
    columns = np.arange(len(whole))
    for end in (columns[:_MOST_POSITION_COLUMNS], columns[::-1][:_MOST_POSITION_COLUMNS]):
        run = list(takewhile(whole.__getitem__, end.tolist()))
        if len(run) >= 2 and np.ptp(sample[:, run], axis=0).any():
            return tuple(sorted(column + 1 for column in run))
    return ()

"""Cells that a reader has marked, the tokens under them, and whether evidence points at them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raamil.images.evidence import REACH, Evidence, top_regions
from raamil.images.positions import Frame

FIRST_FEW = 5
"""How many of a patient's regions a reader is taken to look at."""


@dataclass(frozen=True)
class Mark:
    source: str
    """The key of the file that it is in."""
    box: Sequence[float] | None
    """Left, top, right and bottom, which for a point coincide. ``None`` stands for the whole file."""
    normal: bool = False
    """Otherwise it is evidence for its patient's diagnosis."""
    suggested: bool = False
    """Whether it answers a region that a model showed. Such marks flatter that model's aim."""

    def touches(self, frame: Frame, cells: np.ndarray, reach: int = 0) -> np.ndarray:
        """(tokens,): whose box holds any of it, once grown by ``reach`` tokens."""
        boxes = frame.boxes(cells, reach) if self.box and frame.source == self.source else None
        if self.box is None or boxes is None:
            return np.full(len(cells), self.box is None and frame.source == self.source)
        left, top, right, bottom = self.box
        return (boxes[:, 0] <= right) & (boxes[:, 2] > left) & (boxes[:, 1] <= bottom) & (boxes[:, 3] > top)

    def under(self, frame: Frame, cells: np.ndarray) -> np.ndarray:
        """The tokens that show it: its own, or those beside it where a tile keeps only some."""
        touched = self.touches(frame, cells)
        return touched if touched.any() else self.touches(frame, cells, REACH)


@dataclass(frozen=True)
class Aim:
    """Where one patient's regions fell."""

    top: bool
    """Whether the first holds an abnormal mark."""
    first_few: bool
    chance: float
    """The share of all possible regions that hold one."""


def aim_of(evidence: Sequence[Evidence], marks: Sequence[Mark]) -> Aim | None:
    """``None`` for a patient with no abnormal mark."""
    if not (abnormal := [mark for mark in marks if not mark.normal]):
        return None
    on_a_mark = [np.any([m.touches(each.frame, each.cells, REACH) for m in abnormal], axis=0) for each in evidence]
    hits = [bool(on_a_mark[region.source][region.token]) for region in top_regions(evidence, FIRST_FEW)]
    return Aim(hits[0], any(hits), float(np.concatenate(on_a_mark).mean()))

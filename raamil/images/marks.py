"""Cells that a reader has marked, the tokens under them, and whether evidence points at them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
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


def by_source(marks: Iterable[Mark]) -> defaultdict[str, list[Mark]]:
    grouped = defaultdict[str, list[Mark]](list)
    for mark in marks:
        grouped[mark.source].append(mark)
    return grouped


def touched(marks: Sequence[Mark], frame: Frame, cells: np.ndarray, reach: int = 0) -> list[np.ndarray]:
    """For each of one source's marks, the tokens whose box holds any of it, once grown by ``reach`` tokens."""
    from scipy.spatial import KDTree  # Here, since a worker or a server never looks for marks.

    boxes = frame.boxes(cells, reach) if marks and len(cells) else None
    everywhere = np.arange(len(cells))
    if boxes is None:
        return [everywhere[:0] if mark.box else everywhere for mark in marks]
    corners = KDTree(boxes[:, :2], balanced_tree=False, compact_nodes=False)
    longest_side = (boxes[:, 2:] - boxes[:, :2]).max()

    def touching(left: float, top: float, right: float, bottom: float) -> np.ndarray:
        radius = max(right - left, bottom - top) / 2 + longest_side
        middle = (left + right) / 2, (top + bottom) / 2
        near = np.sort(corners.query_ball_point(middle, radius, p=np.inf)).astype(int)
        return near[((boxes[near, :2] <= (right, bottom)) & (boxes[near, 2:] > (left, top))).all(axis=1)]

    return [touching(*mark.box) if mark.box else everywhere for mark in marks]


def tokens_under(marks: Sequence[Mark], frame: Frame, cells: np.ndarray) -> list[np.ndarray]:
    """The tokens that show each: those that it touches, or those beside it where a tile keeps only some."""
    pairs = zip(touched(marks, frame, cells), touched(marks, frame, cells, REACH), strict=True)
    return [beneath if len(beneath) else beside for beneath, beside in pairs]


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
    if not (abnormal := by_source(mark for mark in marks if not mark.normal)):
        return None
    on_a_mark = [np.zeros(len(each.cells), bool) for each in evidence]
    for each, flags in zip(evidence, on_a_mark, strict=True):
        for tokens in touched(abnormal[each.frame.source], each.frame, each.cells, REACH):
            flags[tokens] = True
    hits = [bool(on_a_mark[region.source][region.token]) for region in top_regions(evidence, FIRST_FEW)]
    return Aim(hits[0], any(hits), float(np.concatenate(on_a_mark).mean()))

"""From an ensemble's probabilities to a decision: a status, calibrated probabilities, and whether to refer.

The rules are fitted on development patients alone, and hold no vector, id or label of any of them.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from raamil import formats
from raamil.stats.calibration import Calibration
from raamil.stats.familiarity import Familiarity, Spread
from raamil.stats.group_shift import GroupShift
from raamil.stats.operating_point import OperatingPoint, Target
from raamil.tables.ranges import Range

_RULES, _SPREAD, _SHIFT = "decisions.json", "familiarity.npz", "group-shift.npz"
_LEAST_SIZE_FACTOR = 3
"""Three images in place of one are not far, even where every development patient had one."""

Status = Literal["ok", "partial", "blank", "out_of_range", "unfamiliar"]


class Readings(NamedTuple):
    """What the rules are fitted on. Each has a row for each development patient, read as a new patient will be."""

    out_of_fold: np.ndarray
    mean_tokens: np.ndarray
    token_counts: np.ndarray
    folds: np.ndarray


@dataclass(frozen=True)
class _Stored:
    """``decisions.json``."""

    classes: tuple[str, ...]
    calibration: Calibration
    familiarity_limit: float
    operating_point: OperatingPoint | None
    token_counts: Range | None


@dataclass(frozen=True)
class Decision:
    """One patient's."""

    status: Status
    calibrated: dict[str, float]
    risk: float | None = None
    """The calibrated probability of the positive classes. ``None`` without an operating point, as is ``refer``."""
    refer: bool | None = None

    @property
    def columns(self) -> dict[str, object]:
        """As they stand in a table of predictions."""
        calibrated = {f"calibrated_{name}": value for name, value in self.calibrated.items()}
        referral = {} if self.risk is None else {"risk": self.risk, "refer": self.refer}
        return {"status": self.status, **calibrated, **referral}


@dataclass(frozen=True)
class DecisionRules:
    """The rules that travel with a model."""

    classes: tuple[str, ...]
    calibration: Calibration
    familiarity: Familiarity
    operating_point: OperatingPoint | None = None
    group_shift: GroupShift | None = None
    """A model of an earlier release may have none, and no ``token_counts``."""
    token_counts: Range | None = None

    def decide(
        self,
        probabilities: np.ndarray,
        mean_token: np.ndarray,
        *,
        blank: bool,
        partial: bool = False,
        out_of_range: bool = False,
    ) -> Decision:
        status: Status = "ok"
        if partial or blank:
            status = "partial" if partial else "blank"
        elif out_of_range:
            status = "out_of_range"
        elif not self.familiarity.knows(mean_token):
            status = "unfamiliar"
        calibrated = self.calibration.apply(probabilities)
        by_class = dict(zip(self.classes, calibrated.tolist(), strict=True))
        if self.operating_point is None:
            return Decision(status, by_class)
        risk = float(self.operating_point.target.risk(self.classes, calibrated))
        return Decision(status, by_class, risk, refer=status != "ok" or risk >= self.operating_point.threshold)

    @property
    def column_types(self) -> dict[str, type]:
        """The columns of every decision, in order."""
        anyone = self.decide(np.ones(len(self.classes)), self.familiarity.spread.centre, blank=False)
        return {name: type(value) for name, value in anyone.columns.items()}

    @classmethod
    def fit(
        cls,
        classes: Sequence[str],
        truth: np.ndarray,
        out_of_fold: np.ndarray,
        mean_tokens: np.ndarray,
        token_counts: np.ndarray,
        folds: np.ndarray,
        target: Target | None = None,
    ) -> "DecisionRules":
        """Each array has a row for each development patient. ``out_of_fold`` holds their probabilities."""
        calibration, point = Calibration.fit(truth, out_of_fold), None
        if target is not None:
            risks = target.risk(classes, calibration.apply(out_of_fold))
            positive = target.is_positive(classes)[truth]
            point = OperatingPoint.fit(target, risks[positive], risks[~positive])
        shift = GroupShift.fit(mean_tokens, truth, folds)
        sizes = Range.fit(token_counts, _LEAST_SIZE_FACTOR)
        return cls(tuple(classes), calibration, Familiarity.fit(mean_tokens, folds), point, shift, sizes)

    def save(self, folder: Path) -> None:
        stored = _Stored(
            self.classes, self.calibration, self.familiarity.limit, self.operating_point, self.token_counts
        )
        (folder / _RULES).write_text(formats.dump("decision rules", stored, indent=1))
        np.savez(folder / _SPREAD, **asdict(self.familiarity.spread))
        if self.group_shift:
            np.savez(folder / _SHIFT, **asdict(self.group_shift))

    @classmethod
    def load(cls, folder: Path) -> "DecisionRules | None":
        """``None`` for a model that was saved without them."""
        if not (folder / _RULES).exists():
            return None
        stored = formats.load("decision rules", _Stored, (folder / _RULES).read_text(), folder / _RULES)
        with np.load(folder / _SPREAD) as arrays:
            familiarity = Familiarity(Spread(**arrays), stored.familiarity_limit)
        shift = None
        if (folder / _SHIFT).exists():
            with np.load(folder / _SHIFT) as arrays:
                shift = GroupShift(**arrays)
        return cls(stored.classes, stored.calibration, familiarity, stored.operating_point, shift, stored.token_counts)

"""From an ensemble's output to a decision: a status, what the output means, and whether to refer.

The rules are fitted on development patients alone, and hold no vector, id or label of any of them.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from raamil import formats
from raamil.outcomes import AnyCalibration
from raamil.outcomes.outcome import Outcome
from raamil.outcomes.table import Columns
from raamil.stats.familiarity import Familiarity, Spread
from raamil.stats.group_shift import GroupShift
from raamil.stats.operating_point import OperatingPoint, Target
from raamil.tables.ranges import Range

_RULES, _SPREAD, _SHIFT = "decisions.json", "familiarity.npz", "group-shift.npz"
_STATUSES = ("partial", "blank", "out_of_range", "unfamiliar")
"""Those that need a person. A patient has the first that holds."""
_LEAST_SIZE_FACTOR = 3
"""Three images in place of one are not far, even where every development patient had one."""


class Readings(NamedTuple):
    """What the rules are fitted on. Each has a row for each development patient, read as a new patient will be."""

    out_of_fold: np.ndarray
    mean_tokens: np.ndarray
    token_counts: np.ndarray
    folds: np.ndarray


@dataclass(frozen=True)
class _Stored:
    """``decisions.json``."""

    calibration: AnyCalibration
    familiarity_limit: float
    operating_point: OperatingPoint | None
    token_counts: Range | None


def decision_columns(
    classes: Sequence[str], outputs: np.ndarray, calibration: AnyCalibration, point: OperatingPoint | None
) -> Columns:
    """What a model's rules make of (patients, width) outputs. Nobody's status is known, so risk alone refers."""
    columns: dict[str, Any] = calibration.columns(classes, outputs)
    if point is None:
        return columns
    risks = _risks(classes, columns, point.target)
    return columns | {"risk": risks.tolist(), "refer": (risks >= point.threshold).tolist()}


def _risks(classes: Sequence[str], calibrated: Columns, target: Target) -> np.ndarray:
    return target.risk(classes, np.transpose(list(calibrated.values())))


@dataclass(frozen=True)
class DecisionRules:
    """The rules that travel with a model."""

    outcome: Outcome
    calibration: AnyCalibration
    familiarity: Familiarity
    operating_point: OperatingPoint | None = None
    group_shift: GroupShift | None = None
    """A model of an earlier release may have none, and no ``token_counts``."""
    token_counts: Range | None = None

    def decide(self, output: np.ndarray, mean_token: np.ndarray, **doubts: bool) -> dict[str, Any]:
        """One patient's columns. ``doubts`` say, by status, what else is amiss."""
        doubts["unfamiliar"] = not self.familiarity.knows(mean_token)
        status = next((name for name in _STATUSES if doubts.get(name)), "ok")
        columns = decision_columns(self.outcome.names, output[None], self.calibration, self.operating_point)
        decision = {"status": status} | {name: value for name, (value,) in columns.items()}
        return decision | {"refer": True} if self.operating_point and status != "ok" else decision

    @classmethod
    def fit(
        cls,
        outcome: Outcome,
        truth: np.ndarray,
        readings: Readings,
        target: Target | None = None,
        horizons: Sequence[float] = (),
    ) -> "DecisionRules":
        calibration = outcome.calibrate(truth, readings.out_of_fold, horizons)
        point = None
        if target is not None:
            risks = _risks(outcome.names, calibration.columns(outcome.names, readings.out_of_fold), target)
            positive = target.is_positive(outcome.names)[truth]
            point = OperatingPoint.fit(target, risks[positive], risks[~positive])
        familiarity = Familiarity.fit(readings.mean_tokens, readings.folds)
        shift = GroupShift.fit(readings.mean_tokens, outcome.strata(truth), readings.folds)
        sizes = Range.fit(readings.token_counts, _LEAST_SIZE_FACTOR)
        return cls(outcome, calibration, familiarity, point, shift, sizes)

    def save(self, folder: Path) -> None:
        stored = _Stored(self.calibration, self.familiarity.limit, self.operating_point, self.token_counts)
        (folder / _RULES).write_text(formats.dump("decision rules", stored, indent=1))
        np.savez(folder / _SPREAD, **asdict(self.familiarity.spread))
        if self.group_shift:
            np.savez(folder / _SHIFT, **asdict(self.group_shift))

    @classmethod
    def load(cls, outcome: Outcome, folder: Path) -> "DecisionRules | None":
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
        return cls(outcome, stored.calibration, familiarity, stored.operating_point, shift, stored.token_counts)

"""Whether a number, such as an age or a bag's size, is far outside the development patients'."""

from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

import numpy as np

_TAIL = 0.02
"""The share of patients at each end who set no limit, so that a slip of the pen does not widen it."""
_MOST_FACTOR = 5
_FEWEST_VALUES = 3


@dataclass(frozen=True)
class Range:
    """Its limits lie well beyond the patients' values and have one significant digit, so they give none away."""

    low: float
    high: float
    zero: bool = False
    """Whether 0 is usual too, though it may lie below ``low``."""

    def holds(self, value: float) -> bool:
        return self.low <= value <= self.high or (self.zero and value == 0)

    @classmethod
    def fit(cls, values: np.ndarray, least_factor: float = 2) -> "Range":
        """Amounts are judged on a log scale, where a unit that is too large shows as well as one that is too small.

        Values that can be negative have no such scale, and get a margin of twice their span.
        """
        low, high = _ends(values)
        span = high - low
        if low < 0:
            return cls(*_rounded_outwards(low - 2 * span, high + 2 * span))
        amounts = values[values > 0]
        if len(amounts) < _FEWEST_VALUES:
            return cls(0, 0)
        zero = low <= span / 2
        low, high = _ends(amounts)
        factor = min(max(high / low, least_factor), _MOST_FACTOR)
        return cls(*_rounded_outwards(low / factor, high * factor), zero)


def _ends(values: np.ndarray) -> list[float]:
    return np.quantile(values, [_TAIL, 1 - _TAIL], method="nearest").tolist()


def _rounded_outwards(low: float, high: float) -> tuple[float, float]:
    down = Context(prec=1, rounding=ROUND_FLOOR).create_decimal(str(low))
    up = Context(prec=1, rounding=ROUND_CEILING).create_decimal(str(high))
    return float(down), float(up)

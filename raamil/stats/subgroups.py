"""Dividing patients by a column of the label table. A missing value is an empty text."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from raamil.tables.values import Numbers

NOT_GIVEN = "(not given)"
MOST_VALUES = 8
"""A column of numbers with more values than this is a measurement, such as age, and is cut into thirds."""


@dataclass(frozen=True)
class Thirds:
    """Where a measurement is cut. A column of names or codes has no cuts."""

    cuts: Sequence[float] = ()
    numbers: Numbers = field(default_factory=Numbers)

    @classmethod
    def of(cls, values: Iterable[str]) -> "Thirds":
        given = [value for value in values if value]
        numbers = Numbers.of(given)
        if numbers is None or any(re.match(r"0\d", value) for value in given):  # Codes have leading zeros.
            return cls()
        amounts = [number for number in map(numbers.read, given) if number is not None]
        if len(set(amounts)) <= MOST_VALUES or len(amounts) < 0.9 * len(given):
            return cls((), numbers)
        return cls(sorted(set(np.quantile(amounts, [1 / 3, 2 / 3], method="higher").tolist())), numbers)


def grouped(values: Mapping[str, str], thirds: Thirds | None = None) -> dict[str, list[str]]:
    """Each patient's value -> each group's patients, in the order in which to show them."""
    thirds = thirds or Thirds()
    groups, ranges = defaultdict[str, list[str]](list), _range_names(thirds.cuts)
    for patient, value in values.items():
        number = thirds.numbers.read(value)
        if ranges and number is not None:
            groups[ranges[np.searchsorted(thirds.cuts, number, side="right")]].append(patient)
        else:
            groups[value or NOT_GIVEN].append(patient)
    others = groups.keys() - {*ranges, NOT_GIVEN}
    names = sorted(others, key=lambda name: (thirds.numbers.read(name) or 0, name.casefold()))
    return {name: groups[name] for name in (*ranges, *names, NOT_GIVEN) if name in groups}


def _range_names(cuts: Sequence[float]) -> list[str]:
    if not cuts:
        return []
    middle = [f"{cuts[0]:g} to under {cuts[1]:g}"] if len(cuts) > 1 else []
    return [f"under {cuts[0]:g}", *middle, f"{cuts[-1]:g} and over"]

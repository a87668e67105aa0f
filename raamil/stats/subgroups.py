"""Dividing patients by a column of the label table. A missing value is an empty text."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

NOT_GIVEN = "(not given)"
MOST_VALUES = 8
"""A column of numbers with more values than this is a measurement, such as age, and is cut into thirds."""
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,8})([.,]\d+)?")


def thirds(values: Iterable[str]) -> list[float]:
    """Where to cut a measurement. A column of names or codes has no cuts."""
    given = [value for value in values if value]
    numbers = [number for number in map(_number, given) if number is not None]
    if len(set(numbers)) <= MOST_VALUES or len(numbers) < 0.9 * len(given):  # A few may be typed as "90+".
        return []
    return sorted(set(np.quantile(numbers, [1 / 3, 2 / 3], method="higher").tolist()))


def grouped(values: Mapping[str, str], cuts: list[float]) -> dict[str, list[str]]:
    """Each patient's value -> each group's patients, in the order in which to show them."""
    groups, ranges = defaultdict[str, list[str]](list), _range_names(cuts)
    for patient, value in values.items():
        number = _number(value)
        if ranges and number is not None:
            groups[ranges[np.searchsorted(cuts, number, side="right")]].append(patient)
        else:
            groups[value or NOT_GIVEN].append(patient)
    names = sorted(groups.keys() - {*ranges, NOT_GIVEN}, key=lambda name: (_number(name) or 0, name.casefold()))
    return {name: groups[name] for name in (*ranges, *names, NOT_GIVEN) if name in groups}


def _number(value: str) -> float | None:
    return float(value.replace(",", ".")) if _NUMBER.fullmatch(value) else None


def _range_names(cuts: list[float]) -> list[str]:
    if not cuts:
        return []
    middle = [f"{cuts[0]:g} to under {cuts[1]:g}"] if len(cuts) > 1 else []
    return [f"under {cuts[0]:g}", *middle, f"{cuts[-1]:g} and over"]

"""Clinical columns, such as age and sex, from the text that people type to numbers."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from raamil.tables.categories import class_key
from raamil.tables.ranges import Range

FEWEST_PATIENTS = 3
"""A category with fewer is not stored: its name would be some patient's own value."""
_MOSTLY = 0.8
_AMOUNT = re.compile(
    r"[<>≤≥~]?=?\s*([-−+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d{1,2})?)\s*\+?\s*(%|[^\W\d][^\d]*)?", re.I
)
_MAYBE_THOUSANDS = re.compile(r"\D*[1-9]\d{0,2},\d{3}(?!\d)")


@dataclass(frozen=True)
class ClinicalValues:
    numbers: np.ndarray
    notes: str | None
    """Which values could not be used. ``None`` where there are no columns."""
    out_of_range: Sequence[str] = ()
    """The columns whose values are far outside the development patients'."""


NO_VALUES = ClinicalValues(np.empty(0), None)


@dataclass(frozen=True)
class Covariate:
    name: str
    categories: Sequence[str] | None = None
    """``None`` for a column of numbers."""
    unit: str = ""
    """What may follow a number."""
    decimal_comma: bool = False
    usual: Range | None = None
    """A model's column of numbers has it. A study's has none, so training takes every value."""

    @classmethod
    def of(cls, name: str, values: Sequence[str]) -> "Covariate":
        """``values`` are the development patients'. A missing one is empty."""
        given = [value for value in values if value]
        amounts = [found for found in map(_AMOUNT.fullmatch, given) if found]
        units = Counter(class_key(found[2] or "") for found in amounts)
        like_stages = len(units.keys() - {""}) > 1 and len({found[1] for found in amounts}) < 10  # 1a, 2b
        if len(amounts) < _MOSTLY * len(given) or like_stages:
            counts = Counter(map(class_key, given))
            return cls(name, sorted(key for key, count in counts.items() if count >= FEWEST_PATIENTS))
        comma = any("," in found[1] and not _MAYBE_THOUSANDS.match(found[1]) for found in amounts)
        return cls(name, None, max(units, key=lambda unit: (bool(unit), units[unit]), default=""), comma)

    def number(self, text: str) -> float | None:
        """A bound, such as 90+ or <5, stands for itself. ``None`` if the text is not clearly a number in our unit."""
        found = _AMOUNT.fullmatch(text)
        if not found or class_key(found[2] or "") not in ("", self.unit):
            return None
        if _MAYBE_THOUSANDS.match(found[1]) and not self.decimal_comma:
            return None
        return float(found[1].replace(",", ".").replace("−", "-"))

    def with_range(self, values: Sequence[str]) -> "Covariate":
        """``values`` are the development patients'."""
        if self.categories is not None:
            return self
        numbers = [number for number in map(self.number, values) if number is not None]
        return replace(self, usual=Range.fit(np.array(numbers)))

    def is_far(self, text: str) -> bool:
        number = self.number(text)
        return self.usual is not None and number is not None and not self.usual.holds(number)

    def encoded(self, text: str) -> tuple[list[float], str]:
        """Its numbers, which are NaN where it is not known; and why that is."""
        if self.is_far(text):
            values, cause = [np.nan], "is far outside the development patients' values"
        elif self.categories is None:
            number = self.number(text)
            values, cause = [np.nan if number is None else number], "is not clearly a number"
        else:
            key, cause = class_key(text), "was not seen in training"
            values = [float(key == each) if key in self.categories else np.nan for each in self.categories]
        if not np.isnan(values).any():
            return values, ""
        return (
            values,
            f'{self.name} "{text[:80]}" {cause}, and counts as missing' if text else f"{self.name} is missing",
        )


@dataclass(frozen=True)
class Covariates:
    columns: Sequence[Covariate] = ()

    @classmethod
    def from_list(cls, stored: Sequence[Mapping[str, Any]]) -> "Covariates":
        return cls([replace(Covariate(**each), usual=each["usual"] and Range(**each["usual"])) for each in stored])

    @classmethod
    def named(cls, names: Sequence[str]) -> "Covariates":
        """Before anything is known of their values."""
        return cls([Covariate(name) for name in dict.fromkeys(names)])

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def with_ranges(self, development: Sequence[Mapping[str, str]]) -> "Covariates":
        """From each development patient's values, by column."""
        return Covariates([each.with_range([values[each.name] for values in development]) for each in self.columns])

    def read(self, values: Mapping[str, str]) -> ClinicalValues:
        """One patient's, by column."""
        encoded = [each.encoded(values[each.name]) for each in self.columns]
        numbers = np.array([number for of_column, _ in encoded for number in of_column])
        notes = "; ".join(note for _, note in encoded if note) if self.columns else None
        return ClinicalValues(numbers, notes, [each.name for each in self.columns if each.is_far(values[each.name])])

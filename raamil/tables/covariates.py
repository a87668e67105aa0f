"""Clinical columns, such as age and sex, from the text that people type to numbers."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from raamil.tables.ranges import Range
from raamil.tables.values import Numbers, class_key

FEWEST_PATIENTS = 3
"""A category with fewer is not stored: its name would be some patient's own value."""
_MOST_LEVELS = 8
_HIGHEST_LEVEL = 20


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
    numbers: Numbers = field(default_factory=Numbers)
    levels: Sequence[float] = ()
    """A few small whole numbers may be codes, so each is a category as well as a number."""
    usual: Range | None = None
    """A model's column of numbers has it. A study's has none, so training takes every value."""

    @classmethod
    def of(cls, name: str, values: Sequence[str]) -> "Covariate":
        """``values`` are the development patients'. A missing one is empty."""
        given = [value for value in values if value]
        numbers = Numbers.of(given)
        if numbers is None:
            counts = Counter(map(class_key, given))
            return cls(name, sorted(key for key, count in counts.items() if count >= FEWEST_PATIENTS))
        amounts = Counter(number for number in map(numbers.read, given) if number is not None)
        are_small = all(number in range(_HIGHEST_LEVEL + 1) for number in amounts)
        may_be_codes = are_small and 2 < len(amounts) <= _MOST_LEVELS
        levels = sorted(number for number, count in amounts.items() if may_be_codes and count >= FEWEST_PATIENTS)
        return cls(name, None, numbers, levels)

    def with_range(self, values: Sequence[str]) -> "Covariate":
        """``values`` are the development patients'."""
        if self.categories is not None:
            return self
        numbers = [number for number in map(self.numbers.read, values) if number is not None]
        return replace(self, usual=Range.fit(np.array(numbers)))

    @property
    def terms(self) -> list[str]:
        """A name for each of the numbers that ``encoded`` gives."""
        if self.categories is None:
            return [self.name, *(f"{self.name}: {level:g}" for level in self.levels)]
        return [f"{self.name}: {category}" for category in self.categories]

    def is_far(self, text: str) -> bool:
        number = self.numbers.read(text)
        return self.usual is not None and number is not None and not self.usual.holds(number)

    def encoded(self, text: str) -> tuple[list[float], str]:
        """Its numbers, which are NaN where it is not known; and why that is."""
        if self.is_far(text):
            values, cause = [np.nan] * (1 + len(self.levels)), "is far outside the development patients' values"
        elif self.categories is None:
            number, cause = self.numbers.read(text), "is not clearly a number"
            is_level = [np.nan if number is None else float(number == level) for level in self.levels]
            values = [np.nan if number is None else number, *is_level]
        else:
            key, cause = class_key(text), "was not seen in training"
            values = [float(key == each) if key in self.categories else np.nan for each in self.categories]
        if not np.isnan(values).any():
            return values, ""
        note = f'{self.name} "{text[:80]}" {cause}, and counts as missing' if text else f"{self.name} is missing"
        return values, note


@dataclass(frozen=True)
class Covariates:
    columns: Sequence[Covariate] = ()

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

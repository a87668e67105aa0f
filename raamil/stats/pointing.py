"""Does a member point at the cell? How often its regions hold a marked one, beside chance."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from raamil.images.marks import FIRST_FEW, Aim
from raamil.stats.intervals import Estimate, wilson


@dataclass(frozen=True)
class Pointing:
    """Among the patients who have an abnormal mark."""

    patients: int
    top_hits: int
    first_few_hits: int
    top_chance: float
    first_few_chance: float

    @classmethod
    def of(cls, aims: list[Aim]) -> "Pointing":
        chances = np.array([aim.chance for aim in aims])
        hits = sum(aim.top for aim in aims), sum(aim.first_few for aim in aims)
        return cls(len(aims), *hits, float(chances.mean()), float(np.mean(1 - (1 - chances) ** FIRST_FEW)))

    @property
    def top(self) -> Estimate:
        return wilson(self.top_hits / self.patients, self.patients)

    @property
    def first_few(self) -> Estimate:
        return wilson(self.first_few_hits / self.patients, self.patients)

    @property
    def lead(self) -> float:
        """Over chance, which differs between members since their regions differ in size."""
        return self.top.value - self.top_chance

    @property
    def beats_chance(self) -> bool:
        return self.top.low > self.top_chance


def pointing_by_member(patients: Iterable[Mapping[str, Aim | None]]) -> dict[str, Pointing]:
    aims: dict[str, list[Aim]] = {}
    for patient in patients:
        for member, aim in patient.items():
            if aim is not None:
                aims.setdefault(member, []).append(aim)
    return {member: Pointing.of(own) for member, own in aims.items()}

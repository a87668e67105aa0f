"""Does a member point at the cell? How often its regions hold a marked one, beside chance."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from raamil.images.evidence import Evidence
from raamil.images.marks import FIRST_FEW, Aim, Mark, aim_of
from raamil.stats.intervals import Estimate, wilson

UNAIDED, SUGGESTED = "unaided", "suggested"
"""The kinds of mark: found by the reader, or made on a region that a model showed."""
Aims = Mapping[tuple[str, str], Aim]
"""By kind of mark and member."""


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
    def clear_lead(self) -> float:
        """The least that its interval allows."""
        return self.top.low - self.top_chance

    @property
    def beats_chance(self) -> bool:
        return self.clear_lead > 0


PointingTables = Mapping[str, Mapping[str, Pointing]]
"""By kind of mark, and then by member."""


def pointing_of(patients: Iterable[Aims]) -> PointingTables:
    aims: dict[str, dict[str, list[Aim]]] = {}
    for patient in patients:
        for (kind, member), aim in patient.items():
            aims.setdefault(kind, {}).setdefault(member, []).append(aim)
    return {kind: {member: Pointing.of(found) for member, found in table.items()} for kind, table in aims.items()}


def aims_of(evidence: Mapping[str, Sequence[Evidence]], marks: Sequence[Mark]) -> Aims:
    """One patient's, from each member's evidence."""
    kinds = {UNAIDED: [m for m in marks if not m.suggested], SUGGESTED: [m for m in marks if m.suggested]}
    found = {(kind, name): aim_of(maps, some) for kind, some in kinds.items() for name, maps in evidence.items()}
    return {key: aim for key, aim in found.items() if aim}

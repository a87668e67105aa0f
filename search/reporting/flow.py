"""How many patients and files a study found, left out and used."""

import csv
import io
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from raamil.cohort.manifest import Why
from search.figures.reviewer_figures import flow_diagram
from search.stores.tracking import DamagedArtifact
from search.study.plan import Enrolled
from search.study.stored import StoredStudy
from search.study.stored_cohort import MANIFEST


@dataclass(frozen=True)
class Count:
    patients: int
    files: int

    @classmethod
    def of(cls, patients: Sequence[Enrolled]) -> "Count":
        return cls(len(patients), sum(len(patient.keys) for patient in patients))

    def __str__(self) -> str:
        counts = {"patient": self.patients, "file": self.files}
        return ", ".join(f"{count:,} {noun}{'s' * (count > 1)}" for noun, count in counts.items() if count)


def exclusions(manifest: bytes) -> dict[str, Count]:
    """By reason. A patient with no file left counts once. Typed reasons are pooled: they may name somebody."""
    rows = list(csv.DictReader(io.StringIO(manifest.decode("utf-8-sig", "replace"), newline="")))
    kept = {row["patient_id"] for row in rows if not row["why"]}
    left_out = [
        (row["patient_id"], row["why"] if row["why"] in list(Why) else Why.BY_HAND) for row in rows if row["why"]
    ]
    files = Counter(why for _, why in left_out)
    patients = Counter({patient: why for patient, why in left_out if patient and patient not in kept}.values())
    return {why: Count(patients[why], count) for why, count in files.most_common()}


def stored_exclusions(study: StoredStudy) -> dict[str, Count] | None:
    """``None`` where they are not known, as in an earlier release's study."""
    if study.plan.cohort_stamp:
        with suppress(DamagedArtifact):
            return exclusions(study.tracker.get(study.run, MANIFEST))
    return None


def flow_figure(study: StoredStudy, excluded: dict[str, Count] | None) -> bytes:
    plan = study.plan
    included = Count.of(plan.patients)
    parts = [included, *(excluded or {}).values()]
    found = Count(sum(part.patients for part in parts), sum(part.files for part in parts))
    sides = {"Development set": plan.development, "Test set": plan.holdout}
    return flow_diagram(
        f"Found\n{found}",
        ["Excluded", *(f"{why}: {count}" for why, count in excluded.items())] if excluded else [],
        f"Included\n{included}",
        [f"{name}\n{Count.of(side)}" for name, side in sides.items() if side],
        plan.synthetic,
    )

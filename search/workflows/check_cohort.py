"""Auditing a cohort, and telling the user how it stands with the hold-out record."""

import shlex
from collections import Counter
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from raamil.cohort.audit import audit
from raamil.cohort.patients import Cohort, Patient, Source
from raamil.cohort.split import Places, draw_split
from raamil.errors import InputError
from search import console

if TYPE_CHECKING:
    from search.holdout.record import Record


@dataclass(frozen=True)
class Intake:
    """An audited cohort and its split. The cohort's errors and warnings include the split's."""

    cohort: Cohort
    places: Places

    def table(self) -> str:
        patients, images = Counter[tuple[str | None, bool]](), Counter[tuple[str | None, bool]]()
        for patient in self.cohort.patients:
            for label in (patient.label, None) if patient.label else ():
                patients[label, self.places[patient.id] is None] += 1
                images[label, self.places[patient.id] is None] += len(patient.paths)
        rows = [
            (label or "all", *(count[label, held] for held in (False, True) for count in (patients, images)))
            for label in (*self.cohort.classes, None)
        ]
        return console.table(["class", "development patients", "images", "hold-out patients", "images"], rows)


def read_cohort(source: Source) -> Cohort:
    with console.progress("Checking images") as progress:
        return audit(source, progress)


def with_split(cohort: Cohort, seed: int, record: "Record | None") -> Intake:
    split = draw_split(cohort, seed, record.remembered(cohort.patients, seed) if record else None)
    faults, warnings = (*cohort.faults, *split.errors), (*cohort.warnings, *split.warnings)
    return Intake(replace(cohort, faults=faults, warnings=warnings), split.places)


def refuse_errors(errors: list[str]) -> None:
    if errors:
        count = "1 problem" if len(errors) == 1 else f"{len(errors)} problems"
        raise InputError("\n".join([f"the cohort has {count}.", *(f"- {error}" for error in errors)]))


def fresh_test_hint(cohort: Cohort, source: Source, record: "Record | None") -> list[str]:
    """Where a known cohort has new patients, say what they could be used for before they are trained on."""
    patients = [patient.marks for patient in cohort.patients if patient.marks]
    if record is None or not (studies := record.studies_of(patients)):
        return []
    new = [marks for marks in patients if not (record.scored(marks) or record.studies_of([marks]))]
    command = shlex.join(["--study", studies[-1].study, *_source_flags(source)])
    hint = (
        f'{len(new)} patients are new since the study "{studies[-1].study}". Before any study trains on them, '
        f"they can be a fresh test of its model: python -m search.evaluate {command}"
    )
    return [hint] if new else []


def outside_closed_holdouts(patients: list[Patient], record: "Record", study_id: str) -> list[Patient]:
    closed = {patient.id: record.closed_in(patient.marks, study_id) for patient in patients}
    for study in sorted(set(filter(None, closed.values()))):
        names = [name for name, holder in closed.items() if holder == study]
        console.say(
            f'Skipped {len(names)} patients in the hold-out of "{study}", which is still closed: {", ".join(names)}. '
            f"To open it: python -m search.evaluate --study {shlex.quote(study)}"
        )
    return [patient for patient in patients if closed[patient.id] is None]


def _source_flags(source: Source) -> list[str]:
    given = {name: value for name, value in vars(source).items() if value is not None}
    return [word for name, value in given.items() for word in (f"--{name.replace('_', '-')}", str(value))]

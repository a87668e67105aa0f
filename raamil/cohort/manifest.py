"""The manifest: a row for each file that was found, and all that other code knows of a cohort's folder.

A reader proposes the rows. After that, checks only fill cells or add findings.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from pathlib import Path

from raamil.cohort.findings import Finding, grouped
from raamil.cohort.patients import HOLDOUT, Patient, column_values
from raamil.errors import InputError
from raamil.outcomes import AnyOutcome, Classes
from raamil.sources.source import Source


class Why(StrEnum):
    """Why a file is left out."""

    NO_PATIENT = "no patient"
    NO_DIAGNOSIS = "no diagnosis"
    MASK = "mask"
    NO_SPECIMEN = "no specimen"
    NORMAL_TISSUE = "normal tissue"
    SECOND_COPY = "another file stands for this slide"
    OUTPUT = "raamil's output"
    UNKNOWN_FORMAT = "unknown format"
    BY_HAND = "left out by hand"


@dataclass(frozen=True, slots=True)
class Row:
    path: Path
    patient_id: str = ""
    label: str = ""
    person_id: str = ""
    split: str = ""
    fold: int | None = None
    why: str = ""
    """It is empty if the file is used."""
    columns: Mapping[str, str] = field(default_factory=dict)
    named: bool = False
    """Whether the user named this very file. It is then a specimen, whatever it looks like."""
    aliases: tuple[str, ...] = ()
    source: Source | None = None
    """What the file holds, once it has been read."""
    where: str = ""
    """Its row in a table, as a message begins."""


@dataclass(frozen=True)
class Manifest:
    rows: Sequence[Row] = ()
    errors: Sequence[Finding] = ()
    warnings: Sequence[Finding] = ()
    table: Path | None = None
    literal: bool = False
    """Whether the user gave it as it is, so that nothing is suspected."""
    patients_by: str = ""
    """What tells the patients apart, in words."""
    labels_by: str = ""
    """What gives their diagnoses."""
    split_by: str = ""
    """What states their sides. It is empty if nothing does."""
    outcome: AnyOutcome = field(default_factory=Classes)

    @cached_property
    def bags(self) -> dict[str, list[Row]]:
        """The rows that are used, by patient."""
        bags = defaultdict(list)
        for row in self.rows:
            if row.patient_id and not row.why:
                bags[row.patient_id].append(row)
        return dict(sorted(bags.items()))

    @cached_property
    def patients(self) -> tuple[Patient, ...]:
        problems = defaultdict(list)
        for error in self.errors:
            problems[error.owner].append(error)
        names = sorted({*self.bags, *problems} - {""})
        patients = [_patient(name, self.bags.get(name, []), problems[name]) for name in names]
        with suppress(InputError):
            sites = column_values(patients, "site", "")
            patients = [replace(patient, site=sites[patient.id]) for patient in patients]
        return tuple(patients)

    def noting(self, *warnings: Finding | None, errors: Iterable[Finding] = ()) -> "Manifest":
        found = tuple(errors)
        if not any(warnings) and not found:  # Its bags and patients need not be worked out again.
            return self
        return replace(self, warnings=(*self.warnings, *filter(None, warnings)), errors=(*self.errors, *found))

    def filled(self, fill: Callable[[Row], Row]) -> "Manifest":
        return replace(self, rows=[fill(row) for row in self.rows])

    def labelled(self, labels: Mapping[str, str]) -> "Manifest":
        """With these labels, by patient."""
        if all(row.label == labels.get(row.patient_id, row.label) for row in self.rows):
            return self
        return self.filled(lambda row: replace(row, label=labels.get(row.patient_id, row.label)))

    @cached_property
    def strata(self) -> dict[str, str]:
        """By patient: their class, or the like. A stated hold-out has no say in the others'."""
        found: dict[str, str] = {}
        for held_out in (False, True):
            side = {p.id: p.label for p in self.patients if p.label and (p.side == HOLDOUT) == held_out}
            found.update(zip(side, self.outcome.groups(list(side.values())), strict=True))
        return found

    def without(self, is_left_out: Callable[[Row], bool], why: Why) -> "Manifest":
        return self.filled(lambda row: replace(row, why=why) if not row.why and is_left_out(row) else row)

    def cohort(self) -> "Cohort":
        people = defaultdict(set)
        for name, rows in self.bags.items():
            people[rows[0].person_id].add(name)
        linked = sorted(tuple(sorted(names)) for person, names in people.items() if person and len(names) > 1)
        return Cohort(self.patients, tuple(linked), self)


@dataclass(frozen=True)
class Cohort:
    patients: tuple[Patient, ...]
    """Sorted by id."""
    linked: tuple[tuple[str, ...], ...] = ()
    """The ids of patients who may be one person."""
    manifest: Manifest = field(default_factory=Manifest)

    @property
    def classes(self) -> tuple[str, ...]:
        return () if self.manifest.outcome.read_from else tuple(sorted({p.label for p in self.patients if p.label}))

    @property
    def errors(self) -> list[str]:
        return grouped(self.manifest.errors)

    @property
    def warnings(self) -> list[str]:
        return [str(warning) for warning in self.manifest.warnings]


def _patient(name: str, rows: Sequence[Row], problems: Sequence[Finding]) -> Patient:
    columns = defaultdict[str, dict[str, None]](dict)
    for row in rows:
        for header, text in row.columns.items():
            columns[header][text] = None
    labels = {row.label for row in rows}
    return Patient(
        name,
        label=labels.pop() if len(labels) == 1 else "",
        side=next((row.split for row in rows if row.split), None),
        fold=next((row.fold for row in rows if row.fold is not None), None),
        paths=tuple(row.path for row in rows),
        sources=tuple(row.source for row in rows if row.source),
        problems=tuple(problems),
        columns={header: tuple(texts) for header, texts in columns.items()},
        aliases=rows[0].aliases if rows else (),
    )

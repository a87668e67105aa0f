"""Patients, their images and their diagnoses."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from raamil.cohort.findings import Finding, grouped
from raamil.errors import listed
from raamil.sources.source import Source

FOLDS = 5
HOLDOUT_SHARE = 0.2
DEVELOPMENT, HOLDOUT = "development", "holdout"
JOINER = " + "
"""Stands between a column's values where one patient's rows differ."""
HABITS = ("label_column", "id_column", "id_pattern", "keep_labels")
"""The fields of ``Reading`` that say what a study asks, and so hold for its later cohorts too."""


@dataclass(frozen=True)
class Reading:
    """Where a cohort is, and how to read it."""

    data: Path
    labels: Path | None = None
    id_column: str | None = None
    label_column: str | None = None
    id_pattern: str | None = None
    features: bool = False
    """Whether ``data`` holds other tools' feature files, in place of pictures."""
    slide_mpp: float | None = None
    """Microns a pixel, for the slides that state no size or an absurd one."""
    encoding: str | None = None
    """The label table's, where it is not Unicode."""
    keep_labels: tuple[str, ...] | None = None
    """Labels that are classes, although they look like codes for a missing value."""
    inherited: tuple[str, ...] = ()
    """The ``HABITS`` that come from a study, and that nobody has stated for this cohort."""

    @property
    def habits(self) -> dict[str, Any]:
        return {name: value for name in HABITS if (value := getattr(self, name))}

    def keeping(self, classes: Iterable[str]) -> "Reading":
        """The same, for a model of these classes: none of them is a code for a missing value."""
        return replace(self, keep_labels=(*(self.keep_labels or ()), *classes))

    def inheriting(self, habits: Mapping[str, Any]) -> "Reading":
        """The same, with a study's habits where it states none. An empty text states that there is none."""
        taken = {name: value for name, value in habits.items() if getattr(self, name) is None}
        taken |= {name: tuple(value) for name, value in taken.items() if isinstance(value, list)}  # As JSON holds it.
        return replace(self, **taken, inherited=tuple(taken))


@dataclass(frozen=True)
class Patient:
    id: str
    label: str = ""
    """Empty where it is not known."""
    site: str = ""
    side: str | None = None
    """The user's own choice of ``DEVELOPMENT`` or ``HOLDOUT``."""
    fold: int | None = None
    """The user's own choice of fold."""
    paths: tuple[Path, ...] = ()
    sources: tuple[Source, ...] = ()
    """The files among ``paths`` that could be read."""
    problems: tuple[Finding, ...] = ()
    """Why this patient cannot be used."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """The table's other columns, by header."""
    rows: tuple[int, ...] = ()
    """The numbers of the patient's rows in the table."""
    aliases: tuple[str, ...] = ()
    """Other names of the person, such as a donor's id or the start of a slide's barcode."""
    recorded_hashes: tuple[str, ...] = ()
    """The hashes under which the hold-out record knows the patient, once it has been asked."""

    @property
    def keys(self) -> tuple[str, ...]:
        """The images' hashes, sorted so that file names decide nothing."""
        return tuple(sorted(image.key for image in self.sources))

    @property
    def sources_by_key(self) -> list[Source]:
        return sorted(self.sources, key=lambda source: source.key)

    @property
    def token_keys(self) -> tuple[str, ...]:
        """What the cache knows the sources by, in the order of ``keys``."""
        return tuple(source.token_key for source in self.sources_by_key)

    @property
    def telling_sources(self) -> tuple[Source, ...]:
        """The images by which the patient is recognised. Anyone may have an empty field."""
        return tuple(image for image in self.sources if not image.blank) or self.sources

    @property
    def own_hashes(self) -> tuple[str, ...]:
        return tuple(sorted({image.key for image in self.telling_sources}))

    @property
    def hashes(self) -> tuple[str, ...]:
        """The hashes by which the patient is recognised."""
        return self.recorded_hashes or self.own_hashes


@dataclass(frozen=True)
class Cohort:
    patients: tuple[Patient, ...]
    """Sorted by id."""
    faults: tuple[Finding, ...] = ()
    """Errors that are no one patient's."""
    caveats: tuple[Finding, ...] = ()
    """What the user should know, although the cohort can be used."""
    set_aside: tuple[Path, ...] = ()
    """Files in no bag, since they are no specimens."""
    undiagnosed: tuple[Patient, ...] = ()
    """Those left out of a study, since their label means that there is none."""
    split_by: str = ""
    """What states the patients' sides, in words. It is empty if nothing does."""
    patients_by: str = ""
    """What tells the patients apart, in words."""
    labels_by: str = ""
    """What gives their diagnoses, likewise."""
    table: Path | None = None
    listed_files: frozenset[Path] = frozenset()
    """The files that the table names one by one. They are specimens, whatever they are called or look like."""
    linked: tuple[tuple[str, ...], ...] = ()
    """The ids of patients who may be one person."""

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(sorted({patient.label for patient in self.patients if patient.label}))

    @property
    def errors(self) -> list[str]:
        """One message for each kind of error."""
        return grouped([*self.faults, *(problem for patient in self.patients for problem in patient.problems)])

    @property
    def warnings(self) -> list[str]:
        return [str(caveat) for caveat in self.caveats]

    def noting(self, *caveats: Finding, faults: Iterable[Finding] = ()) -> "Cohort":
        return replace(self, caveats=(*self.caveats, *caveats), faults=(*self.faults, *faults))

    def without(self, paths: Collection[Path]) -> "Cohort":
        """The cohort with these files out of its bags."""
        aside = set(paths)

        def cleared(patient: Patient) -> Patient:
            kept = tuple(path for path in patient.paths if path not in aside)
            return replace(patient, paths=kept, sources=tuple(s for s in patient.sources if s.path not in aside))

        patients = tuple(p if aside.isdisjoint(p.paths) else cleared(p) for p in self.patients)
        return replace(self, patients=patients, set_aside=(*self.set_aside, *paths))

    def rows_of(self, patient: Patient) -> str:
        """Where a patient is in the table, as a message begins."""
        return f"{self.table}, {'row' if len(patient.rows) == 1 else 'rows'} {listed(patient.rows)}"

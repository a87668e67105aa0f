"""Patients, their images and their diagnoses."""

from dataclasses import dataclass
from pathlib import Path

from raamil.images.facts import ImageFile

FOLDS = 5
DEVELOPMENT, HOLDOUT = "development", "holdout"


@dataclass(frozen=True)
class Source:
    """Where a cohort is, and how to read it."""

    data: Path
    labels: Path | None = None
    id_column: str | None = None
    label_column: str | None = None
    id_pattern: str | None = None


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
    images: tuple[ImageFile, ...] = ()
    """The files among ``paths`` that could be read."""
    problems: tuple[str, ...] = ()
    """Why this patient cannot be used."""

    @property
    def keys(self) -> tuple[str, ...]:
        """The images' hashes, sorted so that file names decide nothing."""
        return tuple(sorted(image.key for image in self.images))

    @property
    def marks(self) -> tuple[str, ...]:
        """The hashes by which the patient is recognised. Anyone may have an empty field."""
        return tuple(sorted({image.key for image in self.images if not image.blank} or set(self.keys)))


@dataclass(frozen=True)
class Cohort:
    patients: tuple[Patient, ...]
    """Sorted by id."""
    faults: tuple[str, ...] = ()
    """Errors that are no one patient's."""
    warnings: tuple[str, ...] = ()

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(sorted({patient.label for patient in self.patients if patient.label}))

    @property
    def errors(self) -> list[str]:
        return [*self.faults, *(problem for patient in self.patients for problem in patient.problems)]


def class_key(label: str) -> str:
    """Labels with the same key are one class: case, spacing and a number's ``.0`` do not count."""
    key = "".join(label.split()).casefold()
    whole, _, fraction = key.replace(",", ".").partition(".")
    return whole if whole.lstrip("-").isdigit() and set(fraction) == {"0"} else key

"""Patients, their images and their diagnoses."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from raamil.images.facts import ImageFile

FOLDS = 5
HOLDOUT_SHARE = 0.2
DEVELOPMENT, HOLDOUT = "development", "holdout"
SIDES = {
    **dict.fromkeys(["development", "dev", "train", "training", "val", "valid", "validation", "cv"], DEVELOPMENT),
    **dict.fromkeys(["holdout", "hold-out", "hold_out", "heldout", "held-out", "test", "testing"], HOLDOUT),
}
"""The names that people give to the two sides of the split."""
JOINER = " + "
"""Stands between a column's values where one patient's rows differ."""
_EXAMPLES = 10


@dataclass(frozen=True)
class Source:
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
    columns: Mapping[str, str] = field(default_factory=dict)
    """The table's other columns, by header."""
    recorded_marks: tuple[str, ...] = ()
    """The marks under which the hold-out record knows the patient, once it has been asked."""

    @property
    def keys(self) -> tuple[str, ...]:
        """The images' hashes, sorted so that file names decide nothing."""
        return tuple(sorted(image.key for image in self.images))

    @property
    def telling_images(self) -> tuple[ImageFile, ...]:
        """The images by which the patient is recognised. Anyone may have an empty field."""
        return tuple(image for image in self.images if not image.blank) or self.images

    @property
    def own_marks(self) -> tuple[str, ...]:
        return tuple(sorted({image.key for image in self.telling_images}))

    @property
    def marks(self) -> tuple[str, ...]:
        """The hashes by which the patient is recognised."""
        return self.recorded_marks or self.own_marks


@dataclass(frozen=True)
class Cohort:
    patients: tuple[Patient, ...]
    """Sorted by id."""
    faults: tuple[str, ...] = ()
    """Errors that are no one patient's."""
    warnings: tuple[str, ...] = ()
    set_aside: tuple[Path, ...] = ()
    """Files in no bag: those that are no specimens, and those of patients with no diagnosis."""
    linked: tuple[tuple[str, ...], ...] = ()
    """The ids of patients who share a near-copy, and so may be one person."""

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(sorted({patient.label for patient in self.patients if patient.label}))

    @property
    def errors(self) -> list[str]:
        """One message for each kind of error."""
        return grouped([*self.faults, *(problem for patient in self.patients for problem in patient.problems)])


class Problem(str):
    """An error's text, with a kind that tells it from others that have the same fix."""

    kind: str

    def __new__(cls, text: str, kind: str = "") -> "Problem":
        problem = super().__new__(cls, text)
        problem.kind = kind
        return problem


def grouped(errors: Iterable[str]) -> list[str]:
    """Errors with the same fix, which is their last sentence, as one message with a count and examples."""
    kinds: dict[tuple[str, str], list[str]] = defaultdict(list)
    for error in errors:
        fix = error.rpartition(". ")[2]
        kinds[fix, error.kind if isinstance(error, Problem) else ""].append(error)
    messages = []
    for (fix, _), alike in kinds.items():
        if len(alike) == 1:
            messages.append(str(alike[0]))
            continue
        examples = [error.removesuffix(f" {fix}") for error in alike[:_EXAMPLES]]
        more = [f"And {len(alike) - _EXAMPLES:,} more."] if len(alike) > _EXAMPLES else []
        messages.append("\n    ".join([f"{len(alike):,} problems of one kind. {fix}", *examples, *more]))
    return messages


def class_key(label: str) -> str:
    """Labels with the same key are one class: case, spacing and a number's ``.0`` do not count."""
    key = "".join(label.split()).casefold()
    whole, _, fraction = key.replace(",", ".").partition(".")
    return whole if whole.lstrip("-").isdigit() and set(fraction) == {"0"} else key

"""How to read a cohort, and the patients that come of it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from raamil.cohort.findings import Finding
from raamil.errors import InputError, listed
from raamil.outcomes import AnyOutcome, asked_for
from raamil.sources.source import Source
from raamil.tables.values import commonest_spellings, missing_values, plain, words_in

FOLDS = 5
HOLDOUT_SHARE = 0.2
DEVELOPMENT = "development"
HOLDOUT = "holdout"
SEVERAL = "(several values)"
"""Stands for a column's value where the rows of one file, or of one patient, differ."""
HABITS = ("label_column", "id_column", "id_pattern", "keep_labels", "missing_labels", "survival", "continuous")
"""The fields of ``Reading`` that say what a study asks, and so hold for its later cohorts too."""
SITE_HEADERS = ("site", "siteid", "centre", "center", "hospital", "institution")
VALIDATION = "validation"
"""Part of development where there is a test set too. Alone, it is what many clinical papers call their test set."""

_SIDES = {
    **dict.fromkeys(["development", "dev", "train", "training", "trainval"], DEVELOPMENT),
    **dict.fromkeys(["learn", "learning", "discovery", "derivation"], DEVELOPMENT),
    **dict.fromkeys(["holdout", "test", "testing"], HOLDOUT),
    **dict.fromkeys(["val", "valid", "validation", "eval", "evaluation", "tune", "tuning", "replication"], VALIDATION),
}
_FILLERS = {
    "set", "sets", "data", "dataset", "cohort", "split", "part", "group", "subset", "images", "image", "img", "imgs",
    "slides", "wsi", "wsis", "features", "feats", "files", "patients", "cases", "samples", "tiles", "patches",
    "internal", "external", "ext", "independent", "final", "official", "public", "private", "is", "in", "for", "flag",
    "used",
}  # fmt: skip
_NNU_NET = {"imagesTr": "train", "imagesTs": "test"}
_GLUED = re.compile(r"(is)?(test|train|val|valid|holdout)(set|data|images)?")


@dataclass(frozen=True)
class Reading:
    """Where a cohort is, and how to read it. The fields are the commands' options."""

    data: Path
    """The cohort's folder, or the first of several, or the manifest's."""
    labels: Path | None = None
    id_column: str | None = None
    label_column: str | None = None
    id_pattern: str | None = None
    features: bool = False
    """Whether the files are other tools' features, in place of pictures."""
    slide_mpp: float | None = None
    encoding: str | None = None
    keep_labels: tuple[str, ...] | None = None
    missing_labels: tuple[str, ...] | None = None
    manifest: Path | None = None
    further_folders: tuple[Path, ...] = ()
    survival: tuple[str, ...] | None = None
    continuous: str | None = None
    inherited: tuple[str, ...] = ()
    """The ``HABITS`` that come from a study, and that nobody has stated for this cohort."""

    @property
    def folders(self) -> tuple[Path, ...]:
        return (self.data, *self.further_folders)

    @property
    def outcome(self) -> AnyOutcome:
        return asked_for(self.survival, self.continuous)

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
    """The user's choice of ``DEVELOPMENT`` or ``HOLDOUT``."""
    fold: int | None = None
    """The user's choice of fold."""
    paths: tuple[Path, ...] = ()
    sources: tuple[Source, ...] = ()
    """The files among ``paths`` that could be read."""
    problems: tuple[Finding, ...] = ()
    """Why this patient cannot be used."""
    columns: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """By header, the different values that the patient's files have in the table's other columns."""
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
    def identifying_sources(self) -> tuple[Source, ...]:
        """The images by which the patient is recognised. Anyone may have an empty field."""
        return tuple(image for image in self.sources if not image.blank) or self.sources

    @property
    def file_hashes(self) -> tuple[str, ...]:
        return tuple(sorted({image.key for image in self.identifying_sources}))

    @property
    def hashes(self) -> tuple[str, ...]:
        """The hashes by which the patient is recognised."""
        return self.recorded_hashes or self.file_hashes


def headers_of(patients: Iterable[Patient]) -> list[str]:
    return list(dict.fromkeys(header for patient in patients for header in patient.columns))


def header_for(patients: Sequence[Patient], name: str, flag: str) -> str:
    """The column that ``flag`` names. It may be typed in any case and spacing, and ``site`` may be ``hospital``."""
    headers = headers_of(patients)
    if name in headers:
        return name
    for spelling in SITE_HEADERS if plain(name) == "site" else [plain(name)]:
        for header in headers:
            if plain(header) == spelling:
                return header
    known = f"Its other columns are {listed(headers, 20)}." if headers else "Add that column to a label table."
    raise InputError(f'{flag}: the label table has no column "{name}" beside the patient and the label. {known}')


def all_values(patients: Sequence[Patient], name: str, flag: str, known: Iterable[str] = ()) -> dict[str, list[str]]:
    """Each patient's values in a column, in one spelling. ``known`` are those that it had in another table."""
    header = header_for(patients, name, flag)
    written = {patient.id: patient.columns.get(header, ()) for patient in patients}
    spellings = commonest_spellings(text for texts in written.values() for text in texts)
    missing = missing_values([*spellings, *known])
    return {who: sorted({spellings[text] for text in set(texts) - missing}) for who, texts in written.items()}


def column_values(patients: Sequence[Patient], name: str, flag: str, known: Iterable[str] = ()) -> dict[str, str]:
    """Each patient's one value in a column. It is empty where it is missing, and ``SEVERAL`` where rows differ."""
    values = all_values(patients, name, flag, known)
    return {patient: SEVERAL if len(texts) > 1 else "".join(texts) for patient, texts in values.items()}


@lru_cache(maxsize=4096)
def side_named(text: str) -> str | None:
    """The side that a whole name, such as ``Training`` or ``TestA``, stands for. ``p16 test`` stands for none."""
    words = words_in(re.sub(r"(?i)h[eo]ld[-_ ]?out", " holdout ", _NNU_NET.get(text, text)))
    words = [match[2] if (match := _GLUED.fullmatch(word)) else word for word in words]
    named = [word for word in words if word not in _FILLERS]
    while named and (named[-1].isdigit() or len(named[-1]) == 1):
        named.pop()
    sides = {_SIDES.get(word) for word in named}
    if sides == {VALIDATION} and not {"external", "ext", "independent"}.isdisjoint(words):
        return HOLDOUT
    if sides == {DEVELOPMENT, VALIDATION}:
        return DEVELOPMENT
    return sides.pop() if len(sides) == 1 else None

"""What the audit finds, as values. The messages are made from them, and nothing reads a message."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from raamil.errors import FileError, InputError, listed

_EXAMPLES = 10
BY_MANIFEST = (
    "You can also correct what raamil understood in a spreadsheet: write it with raamil check --out manifest.csv, "
    "and give that as --manifest."
)


class Kind(StrEnum):
    """Studies store the values."""

    LAYOUT = "layout"
    """An error about whose a file is, or a question about what a cohort states. A manifest settles it."""
    UNUSABLE = "unusable"
    """Any other error."""
    NOTE = "note"
    """A warning that has no kind of its own."""
    NO_PATIENT_COLUMN = "no patient column"
    NO_DIAGNOSIS = "no diagnosis"
    NO_ROW = "no row"
    NO_PATIENT = "left out"
    NO_SPECIMEN = "no specimen"
    BLANK = "blank"
    FLAT = "flat"
    REPEATED = "repeated"
    SHRUNK = "shrunk"
    NO_COORDINATES = "no coordinates"
    ONE_PERSON = "one person"
    NEAR_COPIES = "near-copies"
    COMMON_PICTURE = "common picture"
    GROUPS_ON_BOTH_SIDES = "groups on both sides"
    MOVED = "moved"
    CLASS_MISSING = "class missing"
    SHORTCUT_BY_SITE = "shortcut by site"
    SHORTCUT_BY_SIZE = "shortcut by bag size"
    SHORTCUT_BY_COLOUR = "shortcut by mean colour"
    SHORTCUT_BY_COLUMN = "shortcut by a column"
    COLUMN_WITHIN_CLASSES = "column within classes"

    @classmethod
    def _missing_(cls, value: object) -> "Kind":
        return cls.NOTE  # Earlier releases stored more kinds.


@dataclass(frozen=True)
class Finding:
    """An error or a warning. Only its ``kind`` and its counts may be shown to someone who must not see names."""

    kind: Kind
    cause: str
    fix: str = ""
    patients: Sequence[str] = ()
    paths: Sequence[Path | str] = ()
    """The message lists these after the cause, or else the patients."""
    examples: Sequence[str] = ()
    """The message ends with these, a line each."""
    owner: str = ""
    """The one patient who cannot be used because of it, where the others can."""

    @classmethod
    def of_error(cls, error: InputError, owner: str = "") -> "Finding":
        start = f'Patient "{owner}": ' if owner else ""
        if isinstance(error, FileError):
            return cls(Kind.UNUSABLE, f"{start}{error.name} {error.cause}", error.fix, owner=owner)
        return cls(Kind.UNUSABLE, f"{start}{error}", owner=owner)

    @property
    def statement(self) -> str:
        """The message, up to its fix."""
        names = self.paths or self.patients
        return f"{self.cause}: {listed(names)}." if names else f"{self.cause.removesuffix('.')}."

    @property
    def advice(self) -> str:
        return f"{self.fix} {BY_MANIFEST}".lstrip() if self.kind is Kind.LAYOUT else self.fix

    def __str__(self) -> str:
        return _with_examples(f"{self.statement} {self.advice}".rstrip(), self.examples)


def grouped(errors: Iterable[Finding]) -> list[str]:
    """One message for the errors that share a fix, with a count and examples."""
    by_advice = defaultdict(list)
    for error in errors:
        by_advice[error.advice].append(error)
    messages = []
    for advice, alike in by_advice.items():
        if len(alike) == 1:
            messages.append(str(alike[0]))
        else:
            heading = f"{len(alike):,} problems of one kind. {advice}".rstrip()
            messages.append(_with_examples(heading, [error.statement for error in alike]))
    return messages


def quoted(names: Iterable[str]) -> str:
    return listed((f'"{name}"' for name in sorted(names)), 30)


def _with_examples(heading: str, examples: Sequence[str]) -> str:
    lines = [heading, *examples[:_EXAMPLES]]
    if len(examples) > _EXAMPLES:
        lines.append(f"And {len(examples) - _EXAMPLES:,} more.")
    return "\n    ".join(lines)

"""What the audit finds, as values. The messages are made from them, and nothing reads a message."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from raamil.errors import FileError, InputError, listed

_EXAMPLES = 10


@dataclass(frozen=True)
class Finding:
    """An error or a warning. Only its ``kind`` and its counts may be shown to someone who must not see names."""

    kind: str
    cause: str
    fix: str = ""
    patients: Sequence[str] = ()
    paths: Sequence[Path | str] = ()
    """The message lists these after the cause, or else the patients."""
    examples: Sequence[str] = ()
    """The message ends with these, a line each."""

    @classmethod
    def of_error(cls, error: InputError, patient: str | None = None) -> "Finding":
        owner = "" if patient is None else f'Patient "{patient}": '
        if isinstance(error, FileError):
            return cls(type(error).__name__, f"{owner}{error.name} {error.cause}", error.fix)
        return cls("unreadable", f"{owner}{error}")

    @property
    def statement(self) -> str:
        """The message, up to its fix."""
        names = self.paths or self.patients
        return f"{self.cause}: {listed(names)}." if names else f"{self.cause.removesuffix('.')}."

    def __str__(self) -> str:
        return _with_examples(f"{self.statement} {self.fix}".rstrip(), self.examples)


def grouped(errors: Iterable[Finding]) -> list[str]:
    """One message for the errors that share a kind and a fix, with a count and examples."""
    kinds = defaultdict(list)
    for error in errors:
        kinds[error.kind, error.fix].append(error)
    messages = []
    for (_, fix), alike in kinds.items():
        if len(alike) == 1:
            messages.append(str(alike[0]))
        else:
            heading = f"{len(alike):,} problems of one kind. {fix}".rstrip()
            messages.append(_with_examples(heading, [error.statement for error in alike]))
    return messages


def _with_examples(heading: str, examples: Sequence[str]) -> str:
    lines = [heading, *examples[:_EXAMPLES]]
    if len(examples) > _EXAMPLES:
        lines.append(f"And {len(examples) - _EXAMPLES:,} more.")
    return "\n    ".join(lines)

"""Errors whose message is written for the user."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

COPY_AGAIN = "Copy it again, or remove it."


class InputError(ValueError):
    """The user's input is wrong. The message names the file, the cause and the fix."""


class FileError(InputError):
    """One file cannot be used. Files with the same ``fix`` are reported together."""

    def __init__(self, name: object, cause: str, fix: str) -> None:
        super().__init__(name, cause, fix)
        self.name = name
        self.cause = cause
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.name} {self.cause}. {self.fix}"


class Refusal(Exception):
    """The cause and the fix of a ``FileError``, from code that does not know the file's name."""


@contextmanager
def naming(name: object, damage: str = "is damaged ({})") -> Iterator[None]:
    """Turn whatever goes wrong in reading a file into a ``FileError``."""
    try:
        yield
    except MemoryError:
        raise
    except Refusal as refusal:
        raise FileError(name, *refusal.args) from None
    except Exception as error:  # Each library raises several kinds of error on damaged data.
        raise FileError(name, damage.format(error), COPY_AGAIN) from None


class BagTooLarge(InputError):
    """A patient can be read only under ``--max-tiles``."""


class MachineError(RuntimeError):
    """The machine, a store or a worker failed. Nothing is wrong with the input."""


class SearchFailed(RuntimeError):
    """The search ran, and no trial finished."""


def listed(items: Iterable[object], most: int = 8) -> str:
    """Join items for a message, cutting a long list short."""
    texts = [str(item) for item in items]
    more = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more


def refuse_errors(errors: list[str]) -> None:
    """Raise a cohort's errors, if it has any, as one."""
    if errors:
        count = "1 problem" if len(errors) == 1 else f"{len(errors)} problems"
        raise InputError("\n".join([f"the cohort has {count}.", *(f"- {error}" for error in errors)]))

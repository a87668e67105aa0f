"""Errors whose message is written for the user."""

from collections.abc import Iterable


class InputError(ValueError):
    """The user's input is wrong. The message names the file, the cause and the fix."""


class MachineError(RuntimeError):
    """The machine, a store or a worker failed. Nothing is wrong with the input."""


class SearchFailed(RuntimeError):
    """The search ran, and no trial finished."""


def check_format(found: object, newest: int, what: object) -> None:
    """Refuse stored data whose format this release does not know. It knows all from 1 to ``newest``."""
    if found not in range(1, newest + 1):
        raise InputError(
            f"{what} has format version {found}, and this raamil reads up to {newest}. Upgrade raamil to open it."
        )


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

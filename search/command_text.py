"""Commands as text that a user can copy, spelled the way that this process was started."""

import shlex
from collections.abc import Mapping
from pathlib import Path

from search.redaction import redacted

_prefix = "raamil "


def spell_as_modules() -> None:
    """Who typed ``python -m search.run`` may have no ``raamil`` on their PATH."""
    global _prefix
    _prefix = "python -m search."


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def is_set(value: object) -> bool:
    """Whether an option with this value is written in a command. Zero is."""
    return value is not None and value is not False and value != ()


def command(verb: str, options: Mapping[str, object] | None = None) -> str:
    """Options that are ``None``, ``False`` or empty are left out, and so are passwords."""
    words = []
    for name, value in (options or {}).items():
        if value is True:
            words.append(flag(name))
        elif is_set(value):
            values = value if isinstance(value, tuple) else (value,)
            texts = [redacted(str(each)) for each in values]
            if any(text.startswith("-") for text in texts):  # A class such as "-ve" would pass for a flag.
                words += [f"{flag(name)}={text}" for text in texts]
            elif isinstance(values[0], Path):
                words += [word for text in texts for word in (flag(name), text)]
            else:
                words += [flag(name), *texts]
    return f"{_prefix}{verb} {shlex.join(words)}".strip()

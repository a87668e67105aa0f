"""Which kind a file is; and what it holds, remembered so that a second study decodes nothing."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, TypeVar, cast

from raamil.errors import COPY_AGAIN, FileError
from raamil.files import cache_root, fingerprint, write_atomically
from raamil.images.foreign_formats import foreign_format
from raamil.sources.feature_file import FeatureFile
from raamil.sources.picture import Picture
from raamil.sources.source import Source
from raamil.sources.whole_slide import WholeSlide

Answer = TypeVar("Answer")

FORMAT = 2
KINDS: tuple[type[Source], ...] = (FeatureFile, WholeSlide, Picture)
"""A file is of the first that claims it. Any other is tried as a picture, whose error says what raamil reads."""

_BY_NAME = {kind.__name__: kind for kind in KINDS}
_FIELDS = fingerprint({name: [each.name for each in fields(kind)] for name, kind in _BY_NAME.items()})


def suffixes(*, pixels: bool) -> set[str]:
    return WholeSlide.suffixes | Picture.suffixes if pixels else FeatureFile.suffixes


def source_at(path: Path, slide_mpp: float | None = None) -> Source:
    """The file, not yet described."""
    kind = next((kind for kind in KINDS if kind.claims(path)), Picture)
    return kind(path, mpp=slide_mpp if kind is WholeSlide else None)


def inspect_file(path: Path, slide_mpp: float | None = None) -> Source:
    """Read a file of any kind and describe it, unless it is unchanged since that was last done."""
    if refusal := foreign_format(path):
        raise refusal

    def describe() -> tuple[str, dict[str, Any]]:
        source = source_at(path, slide_mpp).described()
        return type(source).__name__, {name: value for name, value in asdict(source).items() if name != "path"}

    kind, facts = remembered(path, [slide_mpp, _FIELDS], describe)
    facts |= {name: tuple(value) for name, value in facts.items() if isinstance(value, list)}
    return _BY_NAME[kind](path, **facts)


def remembered(path: Path, question: list[object], work_out: Callable[[], Answer]) -> Answer:
    """The answer to a question about a file, kept as JSON in the cache for as long as the file is unchanged."""
    stamp = fingerprint([_state(path), *question])
    entry = cache_root() / f"images-v{FORMAT}" / stamp[:2] / f"{stamp}.json"
    with suppress(OSError, ValueError, TypeError):
        answer, checksum = json.loads(entry.read_bytes())
        if checksum == fingerprint(answer):
            return cast(Answer, answer)
    found = work_out()
    with suppress(OSError):  # The entry only saves time.
        write_atomically(entry, json.dumps([found, fingerprint(found)]).encode())
    return found


def _state(path: Path) -> list[object]:
    try:
        stat = path.stat()
    except OSError as error:
        raise FileError(path, f"cannot be read ({error.strerror})", COPY_AGAIN) from None
    if not path.is_file():
        raise FileError(path, "is not an ordinary file", COPY_AGAIN)
    # As in git's index: any write moves the change time, which no tool can set back.
    return [str(path.absolute()), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]

"""Where caches live, and writes that a kill cannot leave half done and that give other users no access."""

import hashlib
import json
import os
import stat
import uuid
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from urllib.parse import quote

from platformdirs import user_cache_path

PRIVATE_FILE = 0o660
PRIVATE_FOLDER = 0o770
"""The modes of whatever derives from patients. The umask then decides what the group may do."""


def cache_root() -> Path:
    """``RAAMIL_CACHE``, or the user's cache folder."""
    return _closed_cache(Path(os.environ.get("RAAMIL_CACHE") or user_cache_path("raamil")).expanduser().absolute())


@cache
def _closed_cache(root: Path) -> Path:
    """Earlier releases left their folders open. The root itself may be one that holds other people's things too."""
    for name in ("tokens", "images"):
        for folder in root.glob(f"{name}-v[0-9]"):
            close_to_others(folder)
    return root


def close_to_others(path: Path) -> None:
    with suppress(OSError):  # It may be a colleague's, or on a disk that has no modes.
        if (mode := path.stat().st_mode) & stat.S_IRWXO:
            path.chmod(stat.S_IMODE(mode) & ~stat.S_IRWXO)


def make_folder(folder: Path) -> None:
    """Make a folder, and any missing above it, closed to others."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(PRIVATE_FOLDER, exist_ok=True)


def _take_over_mode(draft: Path, old: Path) -> None:
    """Give a draft the mode and the group of what it is to replace, if that exists."""
    with suppress(FileNotFoundError):
        before = old.stat()
        if before.st_gid != draft.stat().st_gid:
            with suppress(PermissionError):
                os.chown(draft, -1, before.st_gid)
        draft.chmod(stat.S_IMODE(before.st_mode))


def write_atomically(path: Path, content: bytes, draft: Path | None = None) -> None:
    """Write beside ``path`` and rename, so that readers see all of the content or none."""
    make_folder(path.parent)
    draft = draft or path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with open(draft, "xb", opener=partial(os.open, mode=PRIVATE_FILE)) as file:
            _take_over_mode(draft, path)
            file.write(content)
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def fingerprint(value: object) -> str:
    """A stable hash of bytes, or of anything that JSON can hold."""
    content = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(content).hexdigest()[:32]


def derived_seed(*parts: object) -> int:
    """A 32-bit seed that depends on ``parts`` alone."""
    return int(fingerprint(parts)[:8], 16)


def file_name(text: str) -> str:
    """Users' text as one harmless path component. Different texts keep different names."""
    name = "".join(c if c.isalnum() or c in "-_ .()" else quote(c, safe="", errors="replace") for c in text)
    if name.startswith("."):
        name = f"%2E{name[1:]}"
    if len(name.encode()) <= 150:
        return name
    return f"{name[:30]}~{fingerprint(text)}"

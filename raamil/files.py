"""Where caches live, and writes that a kill cannot leave half done."""

import hashlib
import json
import os
import uuid
from pathlib import Path

from platformdirs import user_cache_path


def cache_root() -> Path:
    """``RAAMIL_CACHE``, or the user's cache folder."""
    return Path(os.environ.get("RAAMIL_CACHE") or user_cache_path("raamil")).expanduser().absolute()


def write_atomically(path: Path, content: bytes) -> None:
    """Write beside ``path`` and rename, so that readers see all of the content or none."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        draft.write_bytes(content)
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

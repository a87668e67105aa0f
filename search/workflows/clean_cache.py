"""Measuring and emptying the cache."""

import shutil
from dataclasses import dataclass

from raamil.files import cache_root
from search.study.options import CleanOptions

# Only folders that raamil fills, and can fill again: RAAMIL_CACHE may name a folder that holds other things too.
_ENTRIES = {"tokens": "tokens-v[0-9]", "image checks": "images-v[0-9]", "empty stores": "stores-v[0-9]"}


@dataclass(frozen=True)
class CachePart:
    name: str
    files: int
    size: int
    """In bytes."""


def clean_cache(options: CleanOptions) -> list[CachePart]:
    """What the cache held."""
    parts = []
    for name, pattern in _ENTRIES.items():
        folders = list(cache_root().glob(pattern))
        sizes = [path.stat().st_size for folder in folders for path in folder.rglob("*") if path.is_file()]
        if sizes:
            parts.append(CachePart(name, len(sizes), sum(sizes)))
        if options.delete:
            for folder in folders:
                shutil.rmtree(folder)
    return parts

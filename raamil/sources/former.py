"""Files as earlier releases read them, for the hold-out records and studies that hold their hashes.

- 0.1 decoded a file's first page with Pillow, however wrongly.
- 0.2 read every slide as OpenSlide does, and took a small pyramid whose levels that misses for a field.
- 0.3 took JPEG 2000's YCbCr for RGB.
"""

import io
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from raamil.errors import InputError
from raamil.files import cache_root, write_atomically
from raamil.images.decoding import TIFF_SIGNATURES, decode_first_page, decoded
from raamil.images.openslide_scans import OpenSlideScan
from raamil.images.pixels import pixel_key
from raamil.images.scans import Scan
from raamil.images.slide_files import is_slide, open_as_decoded
from raamil.images.slides import key_and_thumbnail
from raamil.sources.feature_file import FeatureFile
from raamil.sources.kinds import inspect_file, remembered
from raamil.sources.picture import Picture
from raamil.sources.source import Source
from raamil.sources.whole_slide import WholeSlide

DECODERS = 4
"""Stored beside hashes, to tell which may be former ones. Raise it when any file comes to have another hash."""


class _AsDecoded(WholeSlide):
    def scan(self) -> Scan:
        return open_as_decoded(self.path)


class _AsOpenSlideReads(WholeSlide):
    def scan(self) -> Scan:
        return OpenSlideScan(self.path)


_SLIDE_READINGS = (_AsDecoded, _AsOpenSlideReads)


def former_sources(path: Path, slide_mpp: float | None) -> Iterator[Source]:
    """The file in each way that a release has read it."""
    if not path.is_file():
        return
    if is_slide(path):
        for source in (*(kind(path, mpp=slide_mpp) for kind in _SLIDE_READINGS), Picture(path)):
            with suppress(InputError):
                yield source.described()
    if copy := former_copy(path):
        yield inspect_file(copy)


def former_copy(path: Path) -> Path | None:
    """A PNG in the cache with the pixels that 0.1 decoded from a file. None where it gave none."""
    content = io.BytesIO()
    try:
        with decoded(path, decode=decode_first_page) as image:
            copy = cache_root() / "images-v2" / "former" / f"{pixel_key(image)}.png"
            image.info.clear()
            image.save(content, "PNG", compress_level=1)
    except InputError:
        return None
    write_atomically(copy, content.getvalue())
    return copy


def former_keys(source: Source) -> set[str]:
    """The hashes other than its ``key`` that a release may have given a source."""
    if isinstance(source, FeatureFile):
        return set()
    keys = remembered(source.path, ["former keys", source.key], lambda: list(_keys(source)))
    return set(keys) - {source.key}


def _keys(source: Source) -> Iterator[str]:
    if isinstance(source, WholeSlide):
        for kind in _SLIDE_READINGS:
            with suppress(InputError), kind(source.path).scan() as scan:
                yield key_and_thumbnail(scan)[0]
        with suppress(InputError), decoded(source.path) as image:
            yield pixel_key(image)
    with source.path.open("rb") as file:
        is_tiff = file.read(2) in TIFF_SIGNATURES
    if is_tiff:
        with suppress(InputError), decoded(source.path, decode=decode_first_page) as image:
            yield pixel_key(image)

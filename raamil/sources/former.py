"""Files as earlier releases read them, for the hold-out records and the studies that hold those releases' hashes.

- 0.1 decoded a file's first page with Pillow, however wrongly.
- 0.2 read every slide exactly as OpenSlide does, and took a small pyramid whose levels OpenSlide misses for one field.
- 0.3 took JPEG 2000's YCbCr for RGB.
"""

import io
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from raamil.errors import InputError
from raamil.files import cache_root, write_atomically
from raamil.images.decoding import SLIDE_SUFFIXES, TIFF_SIGNATURES, decode_first_page, decoded
from raamil.images.openslide_scans import OpenSlideScan
from raamil.images.pixels import Refusal, pixel_key
from raamil.images.scans import Scan
from raamil.images.slide_files import is_plausible, is_slide, open_as_decoded, open_scan
from raamil.images.slides import Opener, Slide
from raamil.images.ycbcr import RecolouredScan
from raamil.sources.feature_file import FeatureFile
from raamil.sources.kinds import inspect_file, remembered
from raamil.sources.picture import Picture
from raamil.sources.source import Source
from raamil.sources.whole_slide import WholeSlide

DECODERS = 4
"""Stored beside hashes, to tell which may be former ones. Raise it when any file comes to have another hash."""


class _AsDecoded(WholeSlide):
    def _scan(self, path: Path) -> Scan:
        return open_as_decoded(path)


class _AsOpenSlideReads(WholeSlide):
    def _scan(self, path: Path) -> Scan:
        return OpenSlideScan(path)


def former_sources(path: Path, slide_mpp: float | None) -> Iterator[Source]:
    """The file in each way that a release has read it."""
    if not path.is_file():
        return
    if is_slide(path):
        for source in (_AsDecoded(path, mpp=slide_mpp), _AsOpenSlideReads(path, mpp=slide_mpp), Picture(path)):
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


def former_key(source: Source) -> str:
    """The latest hash other than its ``key`` that a release gave a source. It is empty if there is none."""
    if isinstance(source, FeatureFile):
        return ""
    keys_of = _slide_keys if isinstance(source, WholeSlide) else _first_page_keys

    def first_other() -> str:
        return next((key for key in keys_of(source.path) if key != source.key), "")

    return remembered(source.path, ["former key", source.key], first_other)


def _slide_keys(path: Path) -> Iterator[str]:
    """Those of the releases that may have read it otherwise, latest first."""
    with suppress(InputError), closing(open_scan(path)) as now:
        if isinstance(now, RecolouredScan):
            yield _slide_key(path, open_as_decoded)
        with closing(OpenSlideScan(path)) as then:
            was_slide = path.suffix.lower() in SLIDE_SUFFIXES or (len(then.levels) > 1 and is_plausible(then.mpp))
        if not was_slide:
            with suppress(InputError):
                yield Picture(path).described().key
        if not isinstance(now, OpenSlideScan) or now.is_corrected:
            yield _slide_key(path, OpenSlideScan)
    yield from _first_page_keys(path)


def _slide_key(path: Path, opener: Opener) -> str:
    with Slide(path, 1.0, opener) as slide:
        return slide.key_and_thumbnail()[0]


def _first_page_keys(path: Path) -> list[str]:
    """The hash that 0.1 gave a TIFF which it may have misread."""
    from raamil.images.tiffs import find_image

    with path.open("rb") as file, suppress(Refusal):
        tiff = find_image(file) if file.read(2) in TIFF_SIGNATURES else None
        if tiff is None or (tiff.suits_pillow and not tiff.page.is_tiled):
            return []
    with suppress(InputError), decoded(path, decode=decode_first_page) as image:
        return [pixel_key(image)]
    return []

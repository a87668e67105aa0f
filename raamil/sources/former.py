"""A file with the pixels that an earlier release read from it, for the studies that were trained on those."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from raamil.errors import InputError
from raamil.images.openslide_scans import OpenSlideScan
from raamil.images.scans import Scan
from raamil.images.slide_files import is_slide, open_as_decoded
from raamil.release_0_1 import former_copy
from raamil.sources.kinds import inspect_file
from raamil.sources.picture import Picture
from raamil.sources.source import Source
from raamil.sources.whole_slide import WholeSlide


class _AsDecoded(WholeSlide):
    """raamil 0.3 took JPEG 2000's YCbCr for RGB."""

    def _scan(self, path: Path) -> Scan:
        return open_as_decoded(path)


class _AsOpenSlideReads(WholeSlide):
    """As 0.2 did. It took a small pyramid whose levels OpenSlide misses for one picture."""

    def _scan(self, path: Path) -> Scan:
        return OpenSlideScan(path)


def former_sources(path: Path, slide_mpp: float | None) -> Iterator[Source]:
    if not path.is_file():
        return
    if is_slide(path):
        for source in (_AsDecoded(path, mpp=slide_mpp), _AsOpenSlideReads(path, mpp=slide_mpp), Picture(path)):
            with suppress(InputError):
                yield source.described()
    if copy := former_copy(path):
        yield inspect_file(copy)

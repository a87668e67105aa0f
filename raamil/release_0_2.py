"""All that only the stored data of raamil 0.2 needs: the hashes that it gave the slides which now read differently.

It read every slide exactly as OpenSlide does, and took a small pyramid whose levels OpenSlide misses for one field.
"""

from contextlib import closing, suppress
from pathlib import Path

from raamil.errors import InputError
from raamil.images.decoding import SLIDE_SUFFIXES, decoded
from raamil.images.openslide_scans import OpenSlideScan
from raamil.images.pixels import pixel_key
from raamil.images.slide_files import is_plausible, open_scan
from raamil.images.slides import Slide
from raamil.release_0_1 import former_key


def former_slide_key(path: Path, key: str) -> str:
    """The hash that the last release with another than today's ``key`` gave a slide. It is empty if none did."""
    with suppress(InputError), closing(OpenSlideScan(path)) as then, closing(open_scan(path)) as now:
        if path.suffix.lower() not in SLIDE_SUFFIXES and not (len(then.levels) > 1 and is_plausible(then.mpp)):
            with suppress(InputError), decoded(path) as field:
                return pixel_key(field)
        if not isinstance(now, OpenSlideScan) or now.is_corrected:
            with Slide(path, 1.0, OpenSlideScan) as slide:
                if (former := slide.key_and_thumbnail()[0]) != key:
                    return former
    return former_key(path, key)

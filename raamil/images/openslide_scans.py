"""Slides as OpenSlide reads them."""

from pathlib import Path
from typing import Self

from PIL import Image

from raamil.errors import COPY_AGAIN, FileError
from raamil.images.positions import Size
from raamil.images.scans import Level, Scan, level_of, positive

_CONVERT = "Copy it again, or convert it to a pyramidal OME-TIFF, as QuPath or bioformats2raw with raw2ometiff can."


class OpenSlideScan(Scan):
    def __init__(self, path: Path) -> None:
        import openslide

        self.path = path
        try:
            path.open("rb").close()  # OpenSlide calls a file that is missing or locked unsupported.
            self._handle = openslide.OpenSlide(path)
        except OSError as error:
            raise FileError(path, f"cannot be read ({error.strerror})", COPY_AGAIN) from None
        except openslide.OpenSlideUnsupportedFormatError:
            folder = f'. It needs its folder "{path.stem}" beside it' if path.suffix.lower() == ".mrxs" else ""
            cause = f"is truncated, or is not in a format that OpenSlide reads{folder}"
            raise FileError(path, cause, _CONVERT) from None
        except openslide.OpenSlideError as error:
            raise FileError(path, f"cannot be opened as a slide ({error})", _CONVERT) from None
        properties = self._handle.properties
        self.levels = list(map(Level, self._handle.level_dimensions, self._handle.level_downsamples))
        self.mpp = positive(properties.get("openslide.mpp-x"))
        self.power = positive(properties.get("openslide.objective-power"))
        self.in_doubt = {}
        # MIRAX and Leica scans fill only a part of level 0.
        left, top = (int(properties.get(f"openslide.bounds-{name}", 0)) for name in "xy")
        width = int(properties.get("openslide.bounds-width", self.size[0]))
        height = int(properties.get("openslide.bounds-height", self.size[1]))
        self.bounds = (max(left, 0), max(top, 0), left + width, top + height)

    def _decoded_region(self, level: int, left: int, top: int, size: Size) -> Image.Image:
        downsample = self._handle.level_downsamples[level]
        return self._handle.read_region((round(left * downsample), round(top * downsample)), level, size)

    def __exit__(self, *_: object) -> None:
        self._handle.close()

    def unpadded(self, spacings: dict[Size, float]) -> Self:
        """For formats whose writers differ. ``spacings`` has each level's stated pixel size."""
        finest = spacings.get(self.size)
        stated = {size: spacing / finest for size, spacing in spacings.items()} if finest else {}
        self.levels = [level_of(self.size, each.size, stated.get(each.size)) for each in self.levels]
        return self

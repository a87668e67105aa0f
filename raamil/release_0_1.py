"""All that only the stored data of raamil 0.1 needs.

- The hold-out record and its studies keep the hashes of pixels as 0.1 decoded them: a file's first page, with Pillow,
  however wrongly.
- Its registered models import whichever ``raamil`` the process has already. They call ``images.read_image``,
  ``devices.choose_device`` and ``keep_freed_memory``, ``Ensemble.load`` and the methods below, and read a
  ``Prediction``'s ``attention``. Later models carry their code under a name of their own.
"""

import io
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import Image

from raamil.errors import InputError
from raamil.files import cache_root, write_atomically
from raamil.images.decoding import TIFF_SIGNATURES, decode_first_page, decoded
from raamil.images.pixels import Refusal, pixel_key
from raamil.images.positions import Frame


def former_key(path: Path, key: str) -> str:
    """The hash that 0.1 gave a file's pixels. It is empty where that is today's ``key``, or where 0.1 gave none."""
    from raamil.images.tiffs import find_image

    with path.open("rb") as file, suppress(Refusal):
        tiff = find_image(file) if file.read(2) in TIFF_SIGNATURES else None
        if tiff is None or (tiff.suits_pillow and not tiff.page.is_tiled):
            return ""
    with suppress(InputError), decoded(path, decode=decode_first_page) as image:
        return "" if (former := pixel_key(image)) == key else former
    return ""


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


def keep_freed_memory() -> None:
    """It tuned the allocator, and now does nothing."""


class EncoderCalls:
    def encode(self: Any, image: Image.Image) -> Any:
        """A whole image to its tokens."""
        return self.rounded(self.grids(self.pixels(image), [None])[0])[0]

    def encode_bag(self, images: Iterable[Image.Image]) -> list[Any]:
        return list(map(self.encode, images))


class EnsembleCalls:
    def from_tokens(self: Any, tokens: Sequence[Any]) -> Any:
        """Whole images' tokens to a prediction."""
        from raamil.nn.bag import Bag

        frame = Frame(self.tokeniser.shape[0])
        return self.from_bag(Bag.of_sources([Bag.of_full_grid(image, frame) for image in tokens]))

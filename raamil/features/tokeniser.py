"""Filling the token cache."""

from collections.abc import Iterable

from raamil.devices import one_thread
from raamil.errors import InputError
from raamil.features.cache import TokenCache
from raamil.features.encoder import Encoder
from raamil.files import cache_root
from raamil.images.decoding import read_image
from raamil.images.facts import ImageFile, inspect_image
from raamil.parallel import Progress, in_threads


def cache_for(encoder: Encoder) -> TokenCache:
    return TokenCache(cache_root(), encoder.fingerprint, encoder.grid, encoder.width)


def encode_missing(encoder: Encoder, images: Iterable[ImageFile], progress: Progress | None = None) -> int:
    """Encode the images whose entries are missing or damaged, and say how many those were."""
    cache = cache_for(encoder)
    missing = [image for key, image in {image.key: image for image in images}.items() if not cache.holds(key)]

    def encode(image: ImageFile) -> None:
        pixels = read_image(image.path)
        if inspect_image(image.path).key != image.key:
            raise InputError(f"{image.path} changed while it was being read. Run the command again.")
        cache.store(image.key, encoder.encode(pixels))

    with one_thread():  # An image for each core scales better than all cores on one image.
        in_threads(encode, missing, progress)
    return len(missing)

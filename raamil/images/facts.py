"""What the audit needs to know of each image, remembered so that a second study decodes nothing."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from raamil.errors import InputError
from raamil.files import cache_root, fingerprint, write_atomically
from raamil.images.decoding import decoded

FORMAT = 2


@dataclass(frozen=True)
class ImageFile:
    path: Path
    key: str
    """The hash of the decoded pixels: the same under any file name or lossless format."""
    colour: tuple[float, ...]
    """Mean red, green and blue."""
    blank: bool
    size: tuple[int, int] = (0, 0)
    """Width and height, upright."""


def pixel_key(image: Image.Image) -> str:
    """The hash of a decoded image."""
    digest = hashlib.sha256(f"{image.width}x{image.height}:".encode())
    for top in range(0, image.height, 256):  # In strips, so that a large image is not held twice.
        digest.update(image.crop((0, top, image.width, min(top + 256, image.height))).tobytes())
    return digest.hexdigest()[:32]


def inspect_image(path: Path) -> ImageFile:
    """Decode a file in full and describe it, unless it is unchanged since that was last done."""
    try:
        stat = path.stat()
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Copy it again, or remove it.") from None
    # As in git's index: any write moves the change time, which no tool can set back.
    stamp = fingerprint([str(path.absolute()), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns])
    entry = cache_root() / f"images-v{FORMAT}" / stamp[:2] / f"{stamp}.json"
    with suppress(OSError, ValueError, TypeError):
        facts, checksum = json.loads(entry.read_bytes())
        if checksum == fingerprint(facts):
            return ImageFile(path, facts[0], tuple(facts[1]), facts[2], tuple(facts[3]))

    with decoded(path) as image:
        key, size = pixel_key(image), image.size
        counts, levels = np.array(image.histogram()).reshape(3, 256), np.arange(256)
    colour = counts @ levels / counts.sum(axis=1)
    spread = np.sqrt((counts * (levels - colour[:, None]) ** 2).sum(axis=1) / counts.sum(axis=1))
    facts = [key, colour.tolist(), bool(spread.max() < 1.5), size]
    with suppress(OSError):  # The entry only saves time.
        write_atomically(entry, json.dumps([facts, fingerprint(facts)]).encode())
    return ImageFile(path, facts[0], tuple(facts[1]), facts[2], tuple(facts[3]))

"""What the audit needs to know of each file, remembered so that a second study decodes nothing."""

import hashlib
import io
import json
from contextlib import suppress
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image

from raamil.errors import InputError
from raamil.files import cache_root, fingerprint, write_atomically
from raamil.images import feature_files, slides
from raamil.images.decoding import decoded, decoded_formerly, may_have_read_differently
from raamil.images.likeness import likeness_of
from raamil.images.pixels import strips

FORMAT = 2

Kind = Literal["image", "slide", "features"]


@dataclass(frozen=True)
class ImageFile:
    """One file of a bag: an image, a whole slide, or another tool's features of a slide."""

    path: Path
    key: str
    """The hash of the decoded pixels or features: the same under any file name or lossless format."""
    colour: tuple[float, ...]
    """Mean red, green and blue. Features have none."""
    blank: bool
    """One colour all over, or one value in every feature. A slide with no tissue is an error instead."""
    size: tuple[int, int] = (0, 0)
    """Width and height, upright and at full resolution."""
    kind: Kind = "image"
    dark: bool = False
    """No value in the top three quarters of the range."""
    mask_like: bool = False
    """So few levels in each channel that it is hardly a photograph."""
    mpp: float | None = None
    """A slide's microns a pixel."""
    count: int = 1
    """A feature file's tiles."""
    width: int = 0
    """A feature file's values for each tile."""
    extractor: str = ""
    """The encoder that a feature file names, if any."""
    placed: bool = False
    """Whether a feature file's tiles have coordinates."""
    likeness: str = ""
    """What a recompressed, resized, turned or flipped copy shares. Empty for features, and with too little detail."""
    former_key: str = ""
    """The hash of the pixels that the first release decoded from this file, where it is not ``key``."""


def pixel_key(image: Image.Image) -> str:
    """The hash of a decoded image."""
    digest = hashlib.sha256(f"{image.width}x{image.height}:".encode())
    for box in strips(image.size):
        digest.update(image.crop(box).tobytes())
    return digest.hexdigest()[:32]


def kind_of(path: Path) -> Kind:
    if path.suffix.lower() in feature_files.SUFFIXES:
        return "features"
    return "slide" if slides.is_slide(path) else "image"


def inspect_image(path: Path, slide_mpp: float | None = None) -> ImageFile:
    """Read a file of any kind and describe it, unless it is unchanged since that was last done."""
    entry = _cache_entry(path, slide_mpp)
    with suppress(OSError, ValueError, TypeError):
        stored, checksum = json.loads(entry.read_bytes())
        if checksum == fingerprint(stored):
            return ImageFile(path, **stored | {"colour": tuple(stored["colour"]), "size": tuple(stored["size"])})

    match kind_of(path):
        case "features":
            facts = _describe_features(path)
        case "slide":
            facts = _describe_slide(path, slide_mpp)
        case "image":
            facts = describe_picture(path)
    stored = {name: value for name, value in asdict(facts).items() if name != "path"}
    with suppress(OSError):  # The entry only saves time.
        write_atomically(entry, json.dumps([stored, fingerprint(stored)]).encode())
    return facts


def describe_picture(path: Path) -> ImageFile:
    """Decode a file as one image, even if it could be read as a slide."""
    with decoded(path) as image:
        facts = _describe_pixels(path, image)
    return _with_former_key(facts) if may_have_read_differently(path) else facts


def former_copy(path: Path) -> ImageFile | None:
    """A PNG in the cache with the pixels that the first release decoded from a file. None where it gave none."""
    content = io.BytesIO()
    try:
        with decoded_formerly(path) as image:
            copy = cache_root() / f"images-v{FORMAT}" / "former" / f"{pixel_key(image)}.png"
            image.info.clear()
            image.save(content, "PNG", compress_level=1)
            facts = _describe_pixels(copy, image)
    except InputError:
        return None
    write_atomically(copy, content.getvalue())
    return facts


def _with_former_key(facts: ImageFile) -> ImageFile:
    try:
        with decoded_formerly(facts.path) as image:
            former_key = pixel_key(image)
    except InputError:
        return facts
    return facts if former_key == facts.key else replace(facts, former_key=former_key)


def _describe_pixels(path: Path, image: Image.Image) -> ImageFile:
    counts = np.array(image.histogram()).reshape(3, 256)
    shares = counts / (image.width * image.height)
    levels = np.arange(256)
    colour = shares @ levels
    variance = (shares * (levels - colour[:, None]) ** 2).sum(axis=1)
    blank = bool(variance.max() < 1.5**2)
    dark = not blank and not counts[:, 64:].any()
    mask_like = not blank and bool(np.count_nonzero(counts, axis=1).max() <= 8)
    return ImageFile(
        path,
        pixel_key(image),
        tuple(colour.tolist()),
        blank,
        image.size,
        dark=dark,
        mask_like=mask_like,
        likeness="" if blank else likeness_of(image),
    )


def _describe_slide(path: Path, mpp: float | None) -> ImageFile:
    slide = slides.inspect_slide(path, mpp)
    likeness = likeness_of(slide.thumbnail)
    return _with_former_key(
        ImageFile(path, slide.key, slide.colour, False, slide.size, "slide", mpp=slide.mpp, likeness=likeness)
    )


def _describe_features(path: Path) -> ImageFile:
    bag = feature_files.read_features(path)
    count, width = bag.values.shape
    blank = bool((bag.values == bag.values[0, 0]).all())
    placed = bag.places is not None
    return ImageFile(
        path, bag.key, (), blank, kind="features", count=count, width=width, extractor=bag.extractor, placed=placed
    )


def _cache_entry(path: Path, slide_mpp: float | None) -> Path:
    try:
        stat = path.stat()
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Copy it again, or remove it.") from None
    if not path.is_file():
        raise InputError(f"{path} is not an ordinary file. Copy it again, or remove it.")
    # As in git's index: any write moves the change time, which no tool can set back.
    state = [str(path.absolute()), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
    stamp = fingerprint([state, slide_mpp, [field.name for field in fields(ImageFile)]])
    return cache_root() / f"images-v{FORMAT}" / stamp[:2] / f"{stamp}.json"

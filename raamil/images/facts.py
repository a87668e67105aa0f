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

from raamil.errors import COPY_AGAIN, FileError, InputError
from raamil.files import cache_root, fingerprint, write_atomically
from raamil.images import feature_files, slides
from raamil.images.decoding import decoded, decoded_formerly, may_have_read_differently
from raamil.images.likeness import likeness_of, likeness_of_features
from raamil.images.masks import is_mask
from raamil.images.pixels import strips

FORMAT = 2
_CENTRE_FEATURES = 64

Kind = Literal["image", "slide", "features"]


@dataclass(frozen=True)
class Source:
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
    """Hardly a value in the top three quarters of the range."""
    mask_like: bool = False
    """Made of flat areas, as no photograph is."""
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
    centre: tuple[float, ...] = ()
    """The means of a feature file's first features."""
    spread: float = 0.0
    """How far its tiles lie from those, on average."""
    geometry: str = ""
    """What decides the tokens beside the content: a slide's pixel size, or a hash of the features' coordinates."""
    likeness: str = ""
    """What a near-copy shares. It is empty where there is too little detail."""
    former_key: str = ""
    """The hash of the pixels that the first release decoded from this file, where it is not ``key``."""

    @property
    def token_key(self) -> str:
        """What the cache knows its tokens by."""
        return fingerprint([self.key, self.geometry]) if self.geometry else self.key

    @property
    def grey(self) -> bool:
        return bool(self.colour) and max(self.colour) - min(self.colour) < 0.01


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


def inspect_image(path: Path, slide_mpp: float | None = None) -> Source:
    """Read a file of any kind and describe it, unless it is unchanged since that was last done."""
    entry = _cache_entry(path, slide_mpp)
    with suppress(OSError, ValueError, TypeError):
        stored, checksum = json.loads(entry.read_bytes())
        if checksum == fingerprint(stored):
            return Source(path, **stored | {name: tuple(stored[name]) for name in ("colour", "size", "centre")})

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


def describe_picture(path: Path) -> Source:
    """Decode a file as one image, even if it could be read as a slide."""
    with decoded(path) as image:
        facts = _describe_pixels(path, image)
    return _with_former_key(facts) if may_have_read_differently(path) else facts


def former_copy(path: Path) -> Source | None:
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


def _with_former_key(facts: Source) -> Source:
    try:
        with decoded_formerly(facts.path) as image:
            former_key = pixel_key(image)
    except InputError:
        return facts
    return facts if former_key == facts.key else replace(facts, former_key=former_key)


def _describe_pixels(path: Path, image: Image.Image) -> Source:
    counts = np.array(image.histogram()).reshape(3, 256)
    shares = counts / (image.width * image.height)
    levels = np.arange(256)
    colour = shares @ levels
    variance = (shares * (levels - colour[:, None]) ** 2).sum(axis=1)
    blank = bool(variance.max() < 1.5**2)
    dark = bool(shares[:, 64:].sum() < 1e-4)  # A hot pixel changes nothing.
    # A mask of the labels 0, 1 and 2 is dark and grey. A photograph of too few bits is dark and has colour.
    mask_like = is_mask(image, counts) and (np.ptp(colour) < 0.01 if dark else not blank)
    return Source(
        path,
        pixel_key(image),
        tuple(colour.tolist()),
        blank,
        image.size,
        dark=dark,
        mask_like=bool(mask_like),
        likeness="" if blank else likeness_of(image),
    )


def _describe_slide(path: Path, mpp: float | None) -> Source:
    slide = slides.inspect_slide(path, mpp)
    facts = Source(path, slide.key, slide.colour, False, slide.size, "slide", mpp=slide.mpp)
    return _with_former_key(replace(facts, geometry=f"{slide.mpp:.6g}", likeness=likeness_of(slide.thumbnail)))


def _describe_features(path: Path) -> Source:
    bag = feature_files.read_features(path)
    first = bag.values[:, :_CENTRE_FEATURES].astype(np.float32)
    return Source(
        path,
        bag.key,
        colour=(),
        blank=bag.blank,
        kind="features",
        count=len(bag.values),
        width=bag.values.shape[1],
        extractor=bag.extractor,
        placed=bag.places is not None,
        centre=tuple(first.mean(axis=0).tolist()),
        spread=float(first.std(axis=0).mean()),
        geometry="" if bag.places is None else fingerprint(bag.places.tobytes()),
        likeness="" if bag.blank else likeness_of_features(bag.values),
    )


def _cache_entry(path: Path, slide_mpp: float | None) -> Path:
    try:
        stat = path.stat()
    except OSError as error:
        raise FileError(path, f"cannot be read ({error.strerror})", COPY_AGAIN) from None
    if not path.is_file():
        raise FileError(path, "is not an ordinary file", COPY_AGAIN)
    # As in git's index: any write moves the change time, which no tool can set back.
    state = [str(path.absolute()), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
    stamp = fingerprint([state, slide_mpp, [field.name for field in fields(Source)]])
    return cache_root() / f"images-v{FORMAT}" / stamp[:2] / f"{stamp}.json"

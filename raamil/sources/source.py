"""One file of a patient. Each kind of file is a subclass, and ``kinds.py`` lists them."""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, Self

from PIL import Image

from raamil.files import fingerprint
from raamil.images.positions import Box, Frame
from raamil.sources.tiles import Cut, Tiles

LONGEST = 4096
"""The longest side of a picture of a source."""


@dataclass(frozen=True)
class Piece:
    """What one thread or worker encodes at a time: an image, a feature file, or a part of a slide."""

    source: "Source"
    tiles: int
    """An upper bound."""
    read: Callable[[Any], AbstractContextManager[Tiles]]

    def opened(self) -> AbstractContextManager[Tiles]:
        return self.read(self.source)


@dataclass(frozen=True)
class Source(ABC):
    """The fields from ``key`` on are known once it has been ``described``. Its tiles and pictures do not need them."""

    suffixes: ClassVar[set[str]]
    """The files of this kind. Those that cannot be read are listed too, so that the audit can say why."""
    plural: ClassVar[str]
    """What messages call such files."""

    path: Path
    """Where it is. For a file that was sent to the server as ``content``, it is only a name for messages."""
    key: str = ""
    """The hash of the decoded pixels or features: the same under any file name or lossless format."""
    colour: tuple[float, ...] = ()
    """Mean red, green and blue. Features have none."""
    blank: bool = False
    """One colour all over, or one value in every feature. A slide with no tissue is an error instead."""
    size: tuple[int, int] = (0, 0)
    """Width and height, upright and at full resolution."""
    mpp: float | None = None
    """Its microns a pixel, where it has a scale of its own."""
    count: int = 1
    """How much it adds to a bag's size: one picture, or so many rows of features."""
    dark: bool = False
    """Hardly a value in the top three quarters of the range."""
    mask_like: bool = False
    """Made of flat areas, as no photograph is."""
    geometry: str = ""
    """What decides the tokens beside the content: a slide's pixel size, or a hash of the features' coordinates."""
    likeness: str = ""
    """A fingerprint that near-copies have in common. It is empty where there is too little detail."""
    content: bytes | None = field(default=None, repr=False)

    @property
    def readable(self) -> Path | BinaryIO:
        return self.path if self.content is None else io.BytesIO(self.content)

    @property
    def token_key(self) -> str:
        """What the cache knows its tokens by."""
        return fingerprint([self.key, self.geometry]) if self.geometry else self.key

    @property
    def grey(self) -> bool:
        return bool(self.colour) and max(self.colour) - min(self.colour) < 0.01

    @classmethod
    def claims(cls, path: Path) -> bool:
        return path.suffix.lower() in cls.suffixes

    @abstractmethod
    def described(self) -> Self:
        """Read it, and fill in the fields."""

    @abstractmethod
    def pieces(self, cut: Cut, quota: int | None) -> list[Piece]:
        """Its tiles, at most ``quota`` of them, in pieces that can be read side by side."""

    @abstractmethod
    def frame(self, cut: Cut, quota: int | None) -> Frame:
        """Where those tiles' tokens lie, without encoding them. It must have been ``described``."""

    @abstractmethod
    def most_tiles(self, cut: Cut) -> float:
        """An upper bound on its tiles, known without reading the file again."""

    def require_scale(self, cut: Cut) -> None:  # noqa: B027
        """Raise if it must be read at a scale that ``cut`` does not give."""

    def picture(self, box: Box, longest: int = LONGEST) -> Image.Image | None:
        """What it shows in ``box``, at full detail if that fits. ``None`` if the file holds no pixels."""
        return None

    def whole_field(self, frame: Frame) -> Image.Image | None:
        """All of it at full detail. ``None`` for a slide in any form."""
        return None

    def extent(self) -> Box | None:
        """Where a mark can lie. ``None`` if it has no coordinates."""
        return (0, 0, *self.size)

    def scanned_corner(self) -> tuple[int, int]:
        """Where QuPath counts its pixels from."""
        return 0, 0

    def orientation(self) -> object:
        """The EXIF turn that makes its stored pixels upright."""
        return None

    def stain_sample(self, cut: Cut) -> AbstractContextManager[Image.Image]:
        """The picture from which its stain is estimated."""
        raise NotImplementedError

"""How sources are looked at: all that turns a file into tokens, apart from the encoder itself."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from raamil.files import fingerprint
from raamil.images.stain import StainReference

DEFAULT_MPP = 0.5


@dataclass(frozen=True)
class View:
    """The defaults are the paper's: each image is shrunk whole, and gives the last layer's full grid."""

    tile: int | None = None
    """The side of a tile, in an image's pixels or in a slide's pixels at ``mpp``."""
    mpp: float | None = None
    """Microns a pixel. Slides are read at this size, and images are taken to have it."""
    slide_mpp: float | None = None
    """The pixel size of slides that do not state theirs. It is about one cohort, so a model does not keep it."""
    max_tiles: int | None = None
    """The most tiles of one patient. A whole image counts as one, and so does a row of a feature file."""
    layer: int | None = None
    side: int | None = None
    """A tile's grid is averaged down to this many tokens a side."""
    stain: StainReference | None = None

    def changes(self) -> dict[str, Any]:
        """What differs from the paper's view, as JSON holds it."""
        return {name: value for name, value in asdict(self).items() if value is not None}

    @classmethod
    def from_changes(cls, changes: dict[str, Any]) -> "View":
        stain = changes.get("stain")
        return cls(**changes | {"stain": stain and StainReference(**stain)})

    def quotas(self, sources: int) -> list[int | None]:
        """The most tiles of each of a patient's sources, in the order of their hashes. They share evenly."""
        if self.max_tiles is None:
            return [None] * sources
        if self.max_tiles < sources:
            return [int(rank < self.max_tiles) for rank in range(sources)]
        return [self.max_tiles // sources] * sources

    def entries(self, keys: Sequence[str]) -> tuple[str, ...]:
        """The cache entries of a patient whose sources have these sorted hashes."""
        pairs = zip(keys, self.quotas(len(keys)), strict=True)
        return tuple(entry_key(key, quota) for key, quota in pairs if quota != 0)


def entry_key(source_key: str, quota: int | None) -> str:
    return source_key if quota is None else fingerprint([source_key, quota])

"""How sources are looked at: all that turns a file into tokens, apart from the encoder itself."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from raamil.cohort.findings import Finding, Kind
from raamil.cohort.patients import Patient
from raamil.files import fingerprint
from raamil.images.stain import StainReference
from raamil.sources.picture import Picture

DEFAULT_MPP = 0.5
USUAL_TILE = 224
"""Most encoders' side."""
MOST_SHRINKING = 3
"""Shrinking a whole image more times than this gives a warning."""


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
    layers: tuple[int, ...] | None = None
    """Earlier layers, whose tokens a bag holds beside those of ``layer``."""
    tile_tokens: int | None = None
    """A tile's grid is averaged down to this many tokens a side."""
    unlike: int | None = None
    """A tile keeps only this many of its tokens: those least like the rest."""
    stain: StainReference | None = None
    edge_strips: bool | None = None
    """Whether a strip at the right or bottom that is narrower than a token is read."""

    def changes(self) -> dict[str, Any]:
        """What differs from the paper's view, as JSON holds it."""
        return {name: value for name, value in asdict(self).items() if value is not None}

    @classmethod
    def from_changes(cls, changes: dict[str, Any]) -> "View":
        stain = changes.get("stain")
        layers = changes.get("layers")
        typed: dict[str, Any] = {"stain": stain and StainReference(**stain), "layers": layers and tuple(layers)}
        return cls(**changes | typed)

    def quotas(self, sources: int) -> list[int | None]:
        """The most tiles of each of a patient's sources, in the order of their hashes. They share evenly."""
        if self.max_tiles is None:
            return [None] * sources
        if self.max_tiles < sources:
            return [int(rank < self.max_tiles) for rank in range(sources)]
        return [self.max_tiles // sources] * sources

    def entries(self, keys: Sequence[str]) -> tuple[str, ...]:
        """The cache entries of a patient whose sources have these ``token_keys``."""
        pairs = zip(keys, self.quotas(len(keys)), strict=True)
        return tuple(entry_key(key, quota) for key, quota in pairs if quota != 0)


def describe_view(changes: dict[str, Any]) -> str:
    """``View.changes`` in words."""
    tile, mpp, side = (changes.get(name) for name in ("tile", "mpp", "tile_tokens"))
    parts = {
        "tile": f"tiles of {tile} px" + (f" at {mpp:g} microns a pixel" if mpp else ""),
        "tile_tokens": "one token a tile" if side == 1 else f"{side} x {side} tokens a tile",
        "unlike": f"the {changes.get('unlike')} most unlike tokens of a tile",
        "max_tiles": f"at most {changes.get('max_tiles')} tiles a patient",
        "layer": f"tokens from layer {changes.get('layer')}",
        "layers": f"with tokens from earlier encoder layers too ({' and '.join(map(str, changes.get('layers', ())))})",
        "stain": f"{changes.get('stain', {}).get('method', '').capitalize()} stain normalisation",
    }
    found = [text for name, text in parts.items() if name in changes]
    return ", ".join(["whole images", *found] if "layers" in changes and not tile else found) or "whole images"


def shrinking_warnings(patients: Sequence[Patient], tile: int | None, encoder_side: int = USUAL_TILE) -> list[Finding]:
    """Warn where the encoder would see whole images at under a third of their size."""
    sizes = [file.size for patient in patients for file in patient.sources if isinstance(file, Picture)]
    shrunk = [size for size in sizes if max(size) > MOST_SHRINKING * encoder_side]
    if tile is not None or not shrunk:
        return []
    width, height = max(shrunk, key=max)
    cause = (
        f"{len(shrunk)} of {len(sizes)} images are shrunk more than {MOST_SHRINKING} times, from up to {width} x "
        f"{height} px to {encoder_side}, which loses nuclear detail"
    )
    fix = f"--tile {2 * encoder_side} or --tile {encoder_side} keeps more, and --preset auto chooses a tile size."
    return [Finding(Kind.SHRUNK, cause, fix)]


def entry_key(source_key: str, quota: int | None) -> str:
    return source_key if quota is None else fingerprint([source_key, quota])

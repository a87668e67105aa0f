"""From what a user asks for to a whole ``View``. What the data decide, only development patients decide."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from PIL import Image

from raamil.cohort.patients import Patient
from raamil.errors import InputError, listed
from raamil.features.encoder import Encoder
from raamil.features.tokeniser import Tokeniser
from raamil.features.view import DEFAULT_MPP, View
from raamil.images.decoding import decoded
from raamil.images.facts import ImageFile
from raamil.images.slides import Slide
from raamil.images.stain import fit_stain, normaliser
from raamil.images.tissue import is_glass
from raamil.parallel import Progress, in_threads

BAG_TOKENS = 8192
"""Tiles' grids are pooled until nine bags in ten have no more tokens than this."""
STAIN_SAMPLES = 64
MOST_SHRINKING = 3


def fit_view(asked: Tokeniser, stain: str | None, development: Sequence[Patient]) -> Tokeniser:
    if not isinstance(asked.encoder, Encoder):
        return asked
    view, files = asked.view, [file for patient in development for file in patient.images]
    if any(file.kind == "slide" for file in files):
        # A whole grid for each tile would be 150 GB for 200 slides.
        view = replace(view, tile=view.tile or asked.encoder.spec.size[0], mpp=view.mpp or DEFAULT_MPP, side=1)
    elif view.tile is not None:
        view = replace(view, side=_side(asked, view.tile, development))
    tokeniser = replace(asked, view=view)
    return tokeniser.given(stain=stain and fit_stain(stain, _stain_samples(tokeniser, files)))


def stain_failures(tokeniser: Tokeniser, patients: Sequence[Patient], progress: Progress | None = None) -> list[str]:
    """Why any source's stain cannot be normalised. It fits nothing, so hold-out patients can be checked too."""
    reference = tokeniser.view.stain
    if reference is None:
        return []

    def failure(file: ImageFile) -> str | None:
        try:
            with _stain_sample(tokeniser, file) as sample:
                if not is_glass(sample):
                    normaliser(reference, sample, str(file.path))
        except InputError as error:
            return str(error)
        return None

    files = [file for patient in patients for file in patient.images]
    return [message for message in in_threads(failure, files, progress) if message]


def shrinking_warnings(patients: Sequence[Patient], view: View, encoder_side: int) -> list[str]:
    """Warn where the encoder would see images at under a third of their size."""
    images = [file for patient in patients for file in patient.images if file.kind == "image"]
    shrunk = [file for file in images if max(file.size) > MOST_SHRINKING * encoder_side]
    if view.tile is not None or not shrunk:
        return []
    width, height = max((file.size for file in shrunk), key=max)
    return [
        f"{len(shrunk)} of {len(images)} images are shrunk more than {MOST_SHRINKING} times, from up to {width} x "
        f"{height} px to {encoder_side}, which loses nuclear detail: {listed((file.path for file in shrunk), 1)}. "
        f"--tile {2 * encoder_side} or --tile {encoder_side} cuts them into tiles, and keeps more."
    ]


def _side(asked: Tokeniser, tile: int, development: Sequence[Patient]) -> int | None:
    """How many tokens a side each tile of an image keeps, or ``None`` for all."""
    cutter = asked.cutter
    tiles = [sum(math.prod(cutter.tile_counts(file.size, tile)) for file in patient.images) for patient in development]
    large_bag = min(float(np.quantile(tiles, 0.9)), asked.view.max_tiles or math.inf)
    side = max(math.isqrt(int(BAG_TOKENS / large_bag)), 1)
    return side if side < max(cutter.tile_grid) else None


def _stain_samples(tokeniser: Tokeniser, files: Sequence[ImageFile]) -> Iterator[tuple[str, Image.Image]]:
    specimens = sorted((file for file in files if not file.blank), key=lambda file: file.key)
    for file in specimens[:STAIN_SAMPLES]:
        with _stain_sample(tokeniser, file) as sample:
            copy = sample.copy()
        yield str(file.path), copy


@contextmanager
def _stain_sample(tokeniser: Tokeniser, file: ImageFile) -> Iterator[Image.Image]:
    """The picture from which a source's own stain is estimated."""
    if file.kind == "image":
        with decoded(file.path) as image:
            yield image
    else:
        with Slide(file.path, tokeniser.view.slide_mpp) as slide:
            side = tokeniser.cutter.slide_side(slide, file.path)
            yield tokeniser.cutter.mosaic(slide, side, slide.tissue_tiles(side))

"""From what a user asks for to a whole ``View``. What the data decide, only development patients decide."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from PIL import Image

from raamil.cohort.patients import Patient
from raamil.errors import InputError
from raamil.features.foreign import ForeignEncoder
from raamil.features.tokeniser import Tokeniser
from raamil.images.decoding import decoded
from raamil.images.facts import Source
from raamil.images.slides import Slide
from raamil.images.stain import fit_stain, normaliser
from raamil.images.tissue import is_glass
from raamil.parallel import Progress, in_threads

BAG_TOKENS = 8192
"""Tiles' grids are pooled until nine bags in ten have no more tokens than this."""
STAIN_SAMPLES = 64


def fit_view(asked: Tokeniser, stain: str | None, development: Sequence[Patient]) -> Tokeniser:
    """Add how far the tiles' grids are pooled, and the stain that every source is mapped to."""
    files = [file for patient in development for file in patient.sources]
    return pooled(asked, development).given(stain=stain and fit_stain(stain, _stain_samples(asked, files)))


def pooled(asked: Tokeniser, development: Sequence[Patient]) -> Tokeniser:
    """Add how many tokens a side each tile of an image keeps, unless it can keep all."""
    if asked.view.tile_tokens or not asked.view.tile:
        return asked
    tiles = [_image_tiles(asked, patient) for patient in development]
    large_bag = min(float(np.quantile(tiles, 0.9)), asked.view.max_tiles or math.inf)
    side = max(math.isqrt(int(BAG_TOKENS / large_bag)), 1)
    return asked.given(tile_tokens=side) if side < max(asked.shape[0]) else asked


def most_tiles(tokeniser: Tokeniser, patient: Patient) -> float:
    """A bound that needs no decoding. A slide has none."""
    slides = any(file.kind == "slide" for file in patient.sources)
    return min(math.inf if slides else _image_tiles(tokeniser, patient), tokeniser.view.max_tiles or math.inf)


def unusable_files(tokeniser: Tokeniser, patients: Sequence[Patient], progress: Progress | None = None) -> list[str]:
    """Why any of these patients' files would give no tokens. It fits nothing, so it suits the hold-out too."""
    encoder, reference = tokeniser.encoder, tokeniser.view.stain

    def failure(file: Source) -> str | None:
        try:
            if isinstance(encoder, ForeignEncoder):
                encoder.check(str(file.path), file.width, file.extractor, file.placed)
            elif file.kind == "slide":
                tokeniser.cutter.tile_microns(file.path)
            if reference is not None:
                with _stain_sample(tokeniser, file) as sample:
                    if not is_glass(sample):
                        normaliser(reference, sample, str(file.path))
        except InputError as error:
            return str(error)
        return None

    files = [file for patient in patients for file in patient.sources]
    return [message for message in in_threads(failure, files, progress) if message]


def _image_tiles(tokeniser: Tokeniser, patient: Patient) -> int:
    tile = tokeniser.view.tile
    return sum(math.prod(tokeniser.cutter.tile_counts(file.size, tile)) if tile else 1 for file in patient.sources)


def _stain_samples(tokeniser: Tokeniser, files: Sequence[Source]) -> Iterator[tuple[str, Image.Image]]:
    specimens = sorted((file for file in files if not file.blank), key=lambda file: file.key)
    for file in specimens[:STAIN_SAMPLES]:
        with _stain_sample(tokeniser, file) as sample:
            copy = sample.copy()
        yield str(file.path), copy


@contextmanager
def _stain_sample(tokeniser: Tokeniser, file: Source) -> Iterator[Image.Image]:
    """The picture from which a source's own stain is estimated."""
    if file.kind == "image":
        with decoded(file.path) as image:
            yield image
    else:
        with Slide(file.path, tokeniser.view.slide_mpp) as slide:
            side = tokeniser.cutter.tile_microns(file.path) / slide.mpp
            yield tokeniser.cutter.mosaic(slide, side, slide.tissue_tiles(side))

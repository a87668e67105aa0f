"""Completing the ``View`` that a user asks for. Its pooling and its stain are fitted on development patients only."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from raamil.cohort.patients import Patient
from raamil.errors import InputError
from raamil.features.tokeniser import Tokeniser
from raamil.images.stain import fit_stain, normaliser
from raamil.images.tissue import is_glass
from raamil.parallel import Progress, in_threads
from raamil.sources.source import Source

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
    tiles = [sum(source.most_tiles(asked.cut) for source in patient.sources) for patient in development]
    large_bag = min(float(np.quantile(tiles, 0.9)), asked.view.max_tiles or math.inf)
    most = max(math.isqrt(int(BAG_TOKENS / large_bag)), 1)
    return asked.given(tile_tokens=most) if most < max(asked.shape[0]) else asked


def most_tiles(tokeniser: Tokeniser, patient: Patient) -> float:
    """An upper bound, known without decoding. For a slide it is infinite, unless the view limits the tiles."""
    tiles = sum(source.most_tiles(tokeniser.cut) for source in patient.sources)
    return min(tiles, tokeniser.view.max_tiles or math.inf)


def unusable_files(tokeniser: Tokeniser, patients: Sequence[Patient], progress: Progress | None = None) -> list[str]:
    """Why any of these patients' files would give no tokens. It fits nothing, so it suits the hold-out too."""
    cut = tokeniser.cut

    def failure(source: Source) -> str | None:
        try:
            tokeniser.encoder.checked(source).require_scale(cut)
            if cut.stain is not None:
                with source.stain_sample(cut) as sample:
                    if not is_glass(sample):
                        normaliser(cut.stain, sample, str(source.path))
        except InputError as error:
            return str(error)
        return None

    sources = [source for patient in patients for source in patient.sources]
    return [message for message in in_threads(failure, sources, progress) if message]


def _stain_samples(tokeniser: Tokeniser, sources: Sequence[Source]) -> Iterator[tuple[str, Image.Image]]:
    specimens = sorted((source for source in sources if not source.blank), key=lambda source: source.key)
    for source in specimens[:STAIN_SAMPLES]:
        with source.stain_sample(tokeniser.cut) as sample:
            copy = sample.copy()
        yield str(source.path), copy

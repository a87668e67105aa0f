"""A picture of each slide with the tiles that a study would use, so that they can be judged before any compute."""

from collections.abc import Iterator
from pathlib import Path

from raamil.cohort.patients import Patient
from raamil.features.tiles import choose
from raamil.features.view import DEFAULT_MPP, View
from raamil.images.heatmaps import signed_png
from raamil.images.slides import Slide, draw_tiles

USUAL_TILE = 224
"""Most encoders' side, which a study takes for slides unless it is told another."""


def slides_of(patient: Patient, view: View) -> Iterator[tuple[Path, int | None]]:
    """Each of a patient's slides, with its share of ``max_tiles``."""
    files = sorted(patient.sources, key=lambda file: file.key)
    quotas = view.quotas(len(files)) if files else []
    for file, quota in zip(files, quotas, strict=True):
        if file.kind == "slide":
            yield file.path, quota


def overview(path: Path, quota: int | None, view: View) -> tuple[bytes, int]:
    """The picture as a PNG, and how many tiles it outlines."""
    with Slide(path, view.slide_mpp) as slide:
        side = (view.tile or USUAL_TILE) * (view.mpp or DEFAULT_MPP) / slide.mpp
        tissue = slide.tissue_tiles(side)
        tiles = tissue[choose(tissue, quota, clustered=True)]
        picture = draw_tiles(slide, side, tiles)
    return signed_png(picture), len(tiles)

"""From ``run``'s options to the encoder and the view that turn a cohort's files into tokens."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from raamil.cohort.patients import Cohort, Patient
from raamil.errors import InputError, refuse_errors
from raamil.features.encoder import Encoder
from raamil.features.foreign import ForeignEncoder
from raamil.features.tokeniser import Tokeniser
from raamil.features.view import DEFAULT_MPP, View, shrinking_warnings
from raamil.features.view_fitting import fit_view, unusable_files
from search import console
from search.command_text import flag
from search.study.options import RunOptions

_ABOUT_PIXELS = ("encoder", "weights", "tile", "mpp", "slide_mpp", "layer", "stain")


def foreign_encoder(cohort: Cohort, options: RunOptions) -> ForeignEncoder:
    """What made a cohort's feature files. The audit has found them all alike."""
    if needless := [name for name in _ABOUT_PIXELS if name in options.given()]:
        raise InputError(f"{flag(needless[0])} is for pixels, and --features are encoded already. Leave it out.")
    files = [file for patient in cohort.patients for file in patient.images]
    extractor = max(file.extractor for file in files)
    return ForeignEncoder(extractor, files[0].width, placed=all(file.placed for file in files))


def settings_for_encoder(encoder: Encoder | ForeignEncoder, changes: dict[str, Any]) -> dict[str, Any]:
    """The user's changes to the space, with RAA off where tokens have no neighbours."""
    if isinstance(encoder, Encoder) or encoder.placed:
        return changes
    if changes.get("model", "vanilla") != "vanilla":
        raise InputError(
            "Region-affinity attention needs the tiles' coordinates, and not all of these feature files have them. "
            "Give .h5 files with coords, or leave model out."
        )
    return changes | {"model": "vanilla"}


def asked_view(encoder: Encoder | ForeignEncoder, cohort: Cohort, options: RunOptions) -> Tokeniser:
    """The view as far as the options and the kinds of file decide it."""
    view = View(tile=options.tile, mpp=options.mpp, max_tiles=options.max_tiles, layer=options.layer)
    tokeniser = Tokeniser(encoder, view)
    if isinstance(encoder, Encoder):
        encoder.shape(view.layer)  # Refuses a layer that it does not have.
        if _kinds(cohort)["slide"]:
            tile, mpp = view.tile or encoder.spec.size[0], view.mpp or DEFAULT_MPP
            # One token a tile: whole grids would be 150 GB for 200 slides.
            return tokeniser.given(tile=tile, mpp=mpp, slide_mpp=options.slide_mpp, side=1)
    if view.mpp and not view.tile:
        raise InputError("--mpp is the scale of tiles, and this cohort has no slides. Add --tile, or leave --mpp out.")
    return tokeniser


def fitted_view(asked: Tokeniser, stain: str | None, cohort: Cohort, development: Sequence[Patient]) -> Tokeniser:
    tokeniser = fit_view(asked, stain, development)
    if stain:
        with console.progress("Measuring stains") as progress:
            refuse_errors(unusable_files(tokeniser, cohort.patients, progress))
    return tokeniser


def view_warnings(tokeniser: Tokeniser, cohort: Cohort) -> list[str]:
    encoder, view, kinds = tokeniser.encoder, tokeniser.view, _kinds(cohort)
    if isinstance(encoder, ForeignEncoder):
        off = (
            "Not all of the feature files have coordinates, so region-affinity attention is off: the model is "
            "vanilla MIL, and kernel_size is not searched."
        )
        return [] if encoder.placed else [off]
    if kinds["slide"] and kinds["image"]:
        return [
            f"The cohort has {kinds['slide']} slides and {kinds['image']} plain images. The images are taken to have "
            f"{view.mpp:g} microns a pixel, and are tiled as the slides are. If they do not, give theirs with --mpp."
        ]
    return shrinking_warnings(cohort.patients, view.tile, encoder.spec.size[0])


def _kinds(cohort: Cohort) -> Counter[str]:
    return Counter(file.kind for patient in cohort.patients for file in patient.images)

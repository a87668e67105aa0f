"""From ``run``'s options to the encoder and the view that turn a cohort's files into tokens."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from raamil.cohort.findings import Finding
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
from search.study.presets import Preset
from search.study.space import Space, extremes

_ABOUT_PIXELS = ("encoder", "weights", "tile", "mpp", "slide_mpp", "layer", "stain")


def foreign_encoder(cohort: Cohort, options: RunOptions) -> ForeignEncoder:
    """What made a cohort's feature files. The audit has found them all alike."""
    if needless := [name for name in _ABOUT_PIXELS if name in options.given()]:
        raise InputError(f"{flag(needless[0])} is for pixels, and --features are encoded already. Leave it out.")
    files = [file for patient in cohort.patients for file in patient.sources]
    extractor = max(file.extractor for file in files)
    return ForeignEncoder(extractor, files[0].width, placed=all(file.placed for file in files))


def settings_for_encoder(encoder: Encoder | ForeignEncoder, preset: Preset, changes: Space) -> Space:
    """The preset with the user's changes, and with RAA off where tokens have no neighbours."""
    if isinstance(encoder, Encoder):
        earlier = _thirds(encoder, None)[-1:] if preset.adapts else []
        return preset.space | ({"layer": [*earlier, encoder.layers]} if earlier else {}) | changes
    if changes.get("layer"):
        raise InputError("layer is for pixels, and --features are encoded already. Leave it out of --config.")
    if encoder.placed:
        return preset.space | changes
    if changes.get("model", "vanilla") != "vanilla":
        raise InputError(
            "Region-affinity attention needs the tiles' coordinates, and not all of these feature files have them. "
            "Give .h5 files with coords, or leave model out."
        )
    return preset.space | changes | {"model": "vanilla"}


def _layers(encoder: Encoder, space: Space) -> dict[str, Any]:
    """The deepest layer that a trial may attend to, and the earlier ones that trials or the linear member need."""
    choices = {layer or encoder.layers for layer in extremes(space, "layer")}
    deepest = max(choices)
    own = None if deepest == encoder.layers and space["layer"] != deepest else deepest or None
    shape, earlier = encoder.shape(own), choices - {deepest}  # Refuses a layer that the encoder does not have.
    if unlike := [layer for layer in earlier if encoder.shape(layer) != shape]:
        raise InputError(
            f"In {encoder.name}, the layers {min(unlike)} and {deepest} give tokens of different shapes, so one study "
            "cannot search among them. Run a study for each --layer, and compare those."
        )
    if any(extremes(space, "linear_weight")):
        earlier |= set(_thirds(encoder, own))
    return {"layer": own, "layers": tuple(sorted(earlier)) or None}


def _thirds(encoder: Encoder, layer: int | None) -> list[int]:
    """The layers a third and two thirds of the way to ``layer``, if their tokens have its shape."""
    depth = layer or encoder.layers
    earlier = sorted({depth // 3, 2 * depth // 3} - {0})
    return [each for each in earlier if encoder.shape(each) == encoder.shape(layer)]


def asked_view(encoder: Encoder | ForeignEncoder, cohort: Cohort, space: Space, options: RunOptions) -> Tokeniser:
    """The view as far as the settings, the options and the kinds of file decide it."""
    view = View(tile=options.tile, mpp=options.mpp, max_tiles=options.max_tiles, edge_strips=bool(options.tile) or None)
    tokeniser = Tokeniser(encoder, view)
    if isinstance(encoder, Encoder):
        tokeniser = tokeniser.given(**_layers(encoder, space))
        kinds = _kinds(cohort)
        if kinds["slide"] and kinds["image"] and not options.mpp:
            raise InputError(
                f"The cohort has {kinds['slide']} slides and {kinds['image']} plain images, which do not state their "
                "scale. Give the images' microns a pixel with --mpp, and the slides are read at that too."
            )
        if kinds["slide"]:
            tile, mpp = view.tile or encoder.spec.size[0], view.mpp or DEFAULT_MPP
            # One token a tile: whole grids would be 150 GB for 200 slides.
            return tokeniser.given(tile=tile, mpp=mpp, slide_mpp=options.slide_mpp, tile_tokens=1, edge_strips=True)
    if view.mpp and not view.tile:
        raise InputError("--mpp is the scale of tiles, and this cohort has no slides. Add --tile, or leave --mpp out.")
    return tokeniser


def fitted_view(asked: Tokeniser, stain: str | None, cohort: Cohort, development: Sequence[Patient]) -> Tokeniser:
    tokeniser = fit_view(asked, stain, development)
    if stain:
        with console.progress("Measuring stains") as progress:
            refuse_errors(unusable_files(tokeniser, cohort.patients, progress))
    return tokeniser


def view_warnings(tokeniser: Tokeniser, cohort: Cohort, *, scouted: bool) -> list[Finding]:
    encoder, view = tokeniser.encoder, tokeniser.view
    if isinstance(encoder, ForeignEncoder):
        off = (
            "Not all of the feature files have coordinates, so region-affinity attention is off: the model is "
            "vanilla MIL, and kernel_size is not searched"
        )
        return [] if encoder.placed else [Finding("no coordinates", off)]
    return [] if scouted else shrinking_warnings(cohort.patients, view.tile, encoder.spec.size[0])


def _kinds(cohort: Cohort) -> Counter[str]:
    return Counter(file.kind for patient in cohort.patients for file in patient.sources)

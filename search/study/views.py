"""A new study's view: its tiles, its layers and its stain."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from raamil.cohort.findings import Finding, Kind
from raamil.cohort.manifest import Cohort
from raamil.cohort.patients import Patient
from raamil.errors import InputError, refuse_errors
from raamil.features.tokeniser import AnyEncoder, Tokeniser
from raamil.features.view import DEFAULT_MPP, View, shrinking_warnings
from raamil.features.view_fitting import fit_view, unusable_files
from raamil.members import members
from search import console
from search.study.space import Space, extremes


def asked_view(encoder: AnyEncoder, cohort: Cohort, space: Space, names: Sequence[str], asked: View) -> Tokeniser:
    """The view as far as the user, the settings, the members and the kinds of file decide it."""
    sources = [source for patient in cohort.patients for source in patient.sources]
    slides = sum(source.mpp is not None for source in sources)
    fields = len(sources) - slides
    if slides and fields and not asked.mpp:
        raise InputError(
            f"The cohort has {slides} slides and {fields} plain images, which do not state their scale. "
            "Give the images' microns a pixel with --mpp, and the slides are read at that too."
        )
    if asked.mpp and not (asked.tile or slides):
        raise InputError("--mpp is the scale of tiles, and this cohort has no slides. Add --tile, or leave --mpp out.")
    if slides:  # One token a tile: whole grids would be 150 GB for 200 slides.
        view = replace(asked, tile=asked.tile or encoder.input_size[1], mpp=asked.mpp or DEFAULT_MPP, tile_tokens=1)
    else:
        view = replace(asked, slide_mpp=None)
    with_thirds = any(members()[name].wants_earlier_layers for name in names)
    tokeniser = Tokeniser(encoder, view).given(**_layers(encoder, space, with_thirds))
    return tokeniser.given(edge_strips=True) if view.tile else tokeniser


def _layers(encoder: AnyEncoder, space: Space, with_thirds: bool) -> dict[str, Any]:
    """The deepest layer that a trial may attend to, and the earlier ones that trials or members need."""
    choices = {layer or encoder.layers for layer in extremes(space, "layer")}
    deepest = max(choices)
    # A convolutional network's own output is not its last stage's, which a user gets by naming that stage.
    is_own_output = deepest == 0 or (deepest == encoder.layers and space["layer"] != deepest)
    main_layer = None if is_own_output else deepest
    shape = encoder.shape(main_layer)  # Refuses a layer that the encoder does not have.
    earlier = choices - {deepest}
    if unlike := [layer for layer in earlier if encoder.shape(layer) != shape]:
        raise InputError(
            f"In {encoder.name}, the layers {min(unlike)} and {deepest} give tokens of different shapes, so one study "
            "cannot search among them. Run a study for each --layer, and compare those."
        )
    if with_thirds:
        earlier |= set(thirds(encoder, main_layer))
    return {"layer": main_layer, "layers": tuple(sorted(earlier)) or None}


def thirds(encoder: AnyEncoder, layer: int | None) -> list[int]:
    """The layers a third and two thirds of the way to ``layer``, if their tokens have its shape."""
    depth = layer or encoder.layers
    earlier = sorted({depth // 3, 2 * depth // 3} - {0})
    return [each for each in earlier if encoder.shape(each) == encoder.shape(layer)]


def fitted_view(asked: Tokeniser, stain: str | None, cohort: Cohort, development: Sequence[Patient]) -> Tokeniser:
    tokeniser = fit_view(asked, stain, development)
    if stain:
        with console.progress("Measuring stains") as progress:
            refuse_errors(unusable_files(tokeniser, cohort.patients, progress))
    return tokeniser


def view_warnings(tokeniser: Tokeniser, cohort: Cohort, *, scouted: bool) -> list[Finding]:
    if not tokeniser.encoder.placed:
        cause = (
            "Not all of the feature files have coordinates, so region-affinity attention is off: the model is "
            "vanilla MIL, and kernel_size is not searched"
        )
        return [Finding(Kind.NO_COORDINATES, cause)]
    return [] if scouted else shrinking_warnings(cohort.patients, tokeniser.view.tile, tokeniser.encoder.input_size[1])

"""What a new study's encoder, members and view come to, given its cohort and what the user asks for."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from raamil.cohort.findings import Finding, Kind
from raamil.cohort.manifest import Cohort
from raamil.cohort.patients import Patient
from raamil.errors import InputError, refuse_errors
from raamil.features.foreign import ForeignEncoder
from raamil.features.tokeniser import AnyEncoder, Tokeniser
from raamil.features.view import DEFAULT_MPP, View, shrinking_warnings
from raamil.features.view_fitting import fit_view, unusable_files
from raamil.members import CLINICAL, members
from raamil.members.networks import Paper
from raamil.nn.settings import OWN, model_for
from raamil.outcomes.outcome import Outcome
from raamil.sources.feature_file import FeatureFile
from search import console
from search.study.presets import PRESETS
from search.study.space import Space, extremes, may_use_raa


def foreign_encoder(cohort: Cohort) -> ForeignEncoder:
    """What made a cohort's feature files. The audit has found them all alike."""
    files = [file for patient in cohort.patients for file in patient.sources if isinstance(file, FeatureFile)]
    extractor = max(file.extractor for file in files)
    return ForeignEncoder(extractor, files[0].width, placed=all(file.placed for file in files))


def settings_for_encoder(encoder: AnyEncoder, preset: str, changes: Space) -> Space:
    """The preset with the user's changes, and with RAA off where tokens have no neighbours."""
    if changes.get("layer") and not encoder.takes_pixels:
        raise InputError("layer is for pixels, and --features are encoded already. Leave it out of --config.")
    if "model" in changes and may_use_raa(changes) and not encoder.placed:
        raise InputError(
            "Region-affinity attention needs the tiles' coordinates, and not all of these feature files have them. "
            "Give .h5 files with coords, or leave model out."
        )
    adapted: Space = {} if encoder.placed else {"model": model_for(placed=False)}
    if PRESETS[preset].adapts and (earlier := _thirds(encoder, None)):
        adapted["layer"] = [earlier[-1], encoder.layers]
    if changes.get("model") == OWN:
        if changes.get("token_share", 1) != 1:
            raise InputError("A module of your own is handed whole bags. Leave token_share out of --config.")
        adapted["token_share"] = 1.0
    return PRESETS[preset].space | adapted | changes


def members_for(preset: str, outcome: Outcome, *, with_own_model: bool, with_covariates: bool) -> list[str]:
    """The members that a study trains beside the searched one."""
    wanted = set(PRESETS[preset].members)
    if with_own_model:  # No trial is then the paper's recipe.
        wanted.add(Paper.name)
    if with_covariates:
        wanted.add(CLINICAL)
    return [name for name, member in members().items() if name in wanted and isinstance(outcome, member.predicts)]


def learnt_members(preset: str, names: Sequence[str]) -> list[str]:
    """Those that are blended with the searched one. The clinical member is, under any preset."""
    if PRESETS[preset].adapts:
        return [name for name in names if members()[name].reads_the_patient]
    return [CLINICAL] if CLINICAL in names else []


def asked_view(encoder: AnyEncoder, cohort: Cohort, space: Space, names: Sequence[str], asked: View) -> Tokeniser:
    """The view as far as the user, the settings, the members and the kinds of file decide it."""
    sources = [source for patient in cohort.patients for source in patient.sources]
    slides = sum(source.mpp is not None for source in sources)
    fields = sum(source.is_field for source in sources)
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
        earlier |= set(_thirds(encoder, main_layer))
    return {"layer": main_layer, "layers": tuple(sorted(earlier)) or None}


def _thirds(encoder: AnyEncoder, layer: int | None) -> list[int]:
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

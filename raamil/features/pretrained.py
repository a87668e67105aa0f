"""Loading the encoder that ``--encoder`` or an ``[encoder]`` table names, with ``--weights`` if given."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import timm
from huggingface_hub.errors import GatedRepoError
from timm.data import resolve_data_config
from timm.models import load_model_config_from_hf, parse_model_name
from torch import nn

from raamil.errors import InputError
from raamil.features.catalogue import CATALOGUE, LUNIT_DINO, UNKNOWN_LICENCE, EncoderRow, row_for_repository
from raamil.features.encoder import Encoder, EncoderSpec
from raamil.features.weights import download, fill, for_timm, read_weights


def load_encoder(wanted: str | EncoderRow, weights: Path | None = None) -> Encoder:
    """Load exactly the encoder asked for. There is no falling back to another, or to random weights."""
    row = CATALOGUE.get(wanted.lower(), wanted) if isinstance(wanted, str) else wanted
    try:
        spec, model = _from_timm(row, weights) if isinstance(row, str) else _from_row(row, weights)
        return Encoder(spec, model)
    except InputError:
        raise
    except GatedRepoError as error:
        repository = row.split(":")[-1] if isinstance(row, str) else row.repository
        raise InputError(
            f"The weights in {repository} are gated. Request access at https://huggingface.co/{repository}, and once "
            "it is granted log in with `hf auth login` or set HF_TOKEN. Or give a copy of them as --weights FILE."
        ) from error
    except Exception as error:  # The hub, timm and torch each have their own.
        name = row if isinstance(row, str) else row.name
        if getattr(getattr(error.__cause__ or error, "response", None), "status_code", None) == 403:
            raise InputError(
                f'The hub refuses the weights of "{name}" to your token. In its settings, allow it to read the '
                "gated repositories that you have access to. Or give a copy of the weights as --weights FILE."
            ) from error
        cause = " ".join(str(error).split())[:300] or type(error).__name__
        raise InputError(f'The encoder "{name}" cannot be loaded: {cause}\n{_advice(row)}') from error


def describe(spec: EncoderSpec) -> str:
    """What the encoder is fed, for the run to print: nothing else would show a wrong size or normalisation."""
    height, width = spec.size
    mean, std = (", ".join(f"{value:.3f}" for value in values) for values in (spec.mean, spec.std))
    return f"Encoder: {spec.name}, at {width} x {height} px, with mean ({mean}) and standard deviation ({std})."


def require_publishers_normalisation(spec: EncoderSpec) -> None:
    """Some hub copies of known weights carry another mean and deviation than those were trained with."""
    known = row_for_repository(spec.name)
    if known and not np.allclose([spec.mean, spec.std], [known.mean, known.std], atol=0.01):
        raise InputError(
            f"{spec.name} comes with a normalisation that is not its publisher's. Use --encoder {known.name}, which "
            "has the same weights and the right one."
        )


def _advice(row: str | EncoderRow) -> str:
    if isinstance(row, str) and (known := row_for_repository(row)):
        return f"Use --encoder {known.name}, which builds it as its publisher does."
    if isinstance(row, EncoderRow) and row not in CATALOGUE.values():
        return "Check the [encoder] table against the weights' publisher's instructions."
    download_name = "Lunit's dino_vit_small_patch16_ep200.torch" if row == LUNIT_DINO else "its weights"
    return (
        f"Check the name and the connection to huggingface.co; or download {download_name} elsewhere and give "
        f"--weights FILE; or choose another --encoder: {', '.join(CATALOGUE)}, a timm model or local-dir:FOLDER."
    )


def _from_row(row: EncoderRow, weights: Path | None) -> tuple[EncoderSpec, nn.Module]:
    name = row.name
    licence = row.licence
    if weights is None:
        if row.repository is None:
            raise InputError(f'The encoder "{name}" has no weights. Give --weights FILE, or its repository.')
        weights = download(row.repository, row.files)
    elif row.repository is not None:  # Nothing shows that the file holds the publisher's weights.
        name = _name_with_weights(row.architecture, weights)
        licence = f"{UNKNOWN_LICENCE}. Those published as {row.name} are under {row.licence}"
    spec = EncoderSpec(name, row.architecture, row.arguments, (row.size, row.size), row.mean, row.std, licence)
    model = spec.build()
    return spec, fill(model, for_timm(read_weights(weights), model), weights, row.name)


def _from_timm(name: str, weights: Path | None) -> tuple[EncoderSpec, nn.Module]:
    source, place = parse_model_name(name)
    arguments: dict[str, Any] = {}
    if source == "hf-hub":
        arguments = load_model_config_from_hf(place)[2] or {}
    elif source is not None:
        arguments = json.loads((Path(place) / "config.json").read_bytes()).get("model_args", {})
    model: Any = timm.create_model(name, pretrained=weights is None)
    config = model.pretrained_cfg
    data = resolve_data_config(model=model)
    size = getattr(getattr(model, "patch_embed", None), "img_size", None) or data["input_size"][1:]
    # The spec travels with the model, and a folder's path is no business of its recipients.
    public_name = f"local-dir:{Path(place).name}" if source == "local-dir" else name
    spec = EncoderSpec(
        name=public_name if weights is None else _name_with_weights(config["architecture"], weights),
        architecture=name if source is None else config["architecture"],
        arguments=arguments,
        size=(size[0], size[1]),
        mean=tuple(data["mean"]),
        std=tuple(data["std"]),
        licence=(weights is None and config.get("license")) or UNKNOWN_LICENCE,
    )
    state = model.state_dict() if weights is None else read_weights(weights)
    # Built again from the spec, which proves that a registered model will be able to do the same.
    return spec, fill(spec.build(), state, weights or name, name)


def _name_with_weights(architecture: str, weights: Path) -> str:
    return f"{architecture} with the weights in {weights.name}"

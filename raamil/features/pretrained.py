"""Loading the encoders that ``--encoder`` and ``--weights`` name."""

import pickle
from pathlib import Path
from typing import Any

import safetensors.torch
import timm
import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError
from timm.data import resolve_data_config
from timm.models import load_model_config_from_hf, parse_model_name
from timm.models._hub import load_model_config_from_path
from torch import Tensor, nn
from torch.nn import functional

from raamil.errors import InputError, listed
from raamil.features.encoder import Encoder, EncoderSpec

Weights = dict[str, Tensor]

LUNIT_DINO = EncoderSpec(
    name="lunit-dino",
    architecture="vit_small_patch16_224",
    arguments={},
    size=(224, 224),
    mean=(0.70322989, 0.53606487, 0.66096631),
    std=(0.21716536, 0.26081574, 0.20723464),
    licence="Lunit's licence: non-commercial use only",
)
DINOV2_SMALL = EncoderSpec(
    name="dinov2-small",
    architecture="vit_small_patch14_dinov2",
    arguments={"img_size": 196},
    size=(196, 196),
    mean=(0.485, 0.456, 0.406),
    std=(0.229, 0.224, 0.225),
    licence="Apache-2.0",
)
_PRESETS = {
    LUNIT_DINO.name: (LUNIT_DINO, "1aurent/vit_small_patch16_224.lunit_dino"),
    DINOV2_SMALL.name: (DINOV2_SMALL, "facebook/dinov2-small"),
}
_TRANSFORMERS_TO_TIMM = {
    "embeddings.cls_token": "cls_token",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "encoder.layer": "blocks",
    "attention.output.dense": "attn.proj",
    "attention.attention": "attn",
    "layer_scale1.lambda1": "ls1.gamma",
    "layer_scale2.lambda1": "ls2.gamma",
    "layernorm": "norm",
}


def load_encoder(name: str, weights: Path | None = None) -> Encoder:
    """Load exactly the encoder asked for. There is no falling back to another, or to random weights."""
    try:
        spec, model = _preset(name, weights) if name in _PRESETS else _from_timm(name, weights)
        return Encoder(spec, model)
    except InputError:
        raise
    except Exception as error:  # The hub, timm and torch each have their own.
        cause = " ".join(str(error).split())[:300] or type(error).__name__
        own_file = "Lunit's dino_vit_small_patch16_ep200.torch" if name == LUNIT_DINO.name else "its weights"
        raise InputError(
            f'The encoder "{name}" cannot be loaded: {cause}\nCheck the name and the connection to huggingface.co; '
            f"or download {own_file} elsewhere and give --weights FILE; or choose another, such as "
            "--encoder dinov2-small or --encoder local-dir:FOLDER."
        ) from error


def _preset(name: str, weights: Path | None) -> tuple[EncoderSpec, nn.Module]:
    spec, repository = _PRESETS[name]
    if weights is None:
        try:  # A copy on disk first: it is quicker, works offline, and cannot change under a study.
            weights = Path(hf_hub_download(repository, "model.safetensors", local_files_only=True))
        except LocalEntryNotFoundError:
            weights = Path(hf_hub_download(repository, "model.safetensors"))
    state = _read_weights(weights)
    if spec is DINOV2_SMALL:
        state = _dinov2_for_timm(state)
    return spec, _filled(spec.build(), state, weights, name)


def _from_timm(name: str, weights: Path | None) -> tuple[EncoderSpec, nn.Module]:
    source, place = parse_model_name(name)
    arguments: dict[str, Any] = {}
    if source is not None:
        read_config = load_model_config_from_hf if source == "hf-hub" else load_model_config_from_path
        arguments = read_config(place)[2] or {}
    model: Any = timm.create_model(name, pretrained=weights is None)
    config, data = model.pretrained_cfg, resolve_data_config(model=model)
    size = getattr(getattr(model, "patch_embed", None), "img_size", None) or data["input_size"][1:]
    spec = EncoderSpec(
        # The spec travels with the model, and a folder's path is no business of its recipients.
        name=f"local-dir:{Path(place).name}" if source == "local-dir" else name,
        architecture=name if source is None else config["architecture"],
        arguments=arguments,
        size=(size[0], size[1]),
        mean=tuple(data["mean"]),
        std=tuple(data["std"]),
        licence=(weights is None and config.get("license")) or "not stated; ask the weights' publisher",
    )
    state = model.state_dict() if weights is None else _read_weights(weights)
    # Built again from the spec, which proves that a registered model will be able to do the same.
    return spec, _filled(spec.build(), state, weights or name, name)


def _read_weights(path: Path) -> Weights:
    try:
        with path.open("rb") as file:
            is_safetensors = file.read(9)[8:] == b"{"
        state = safetensors.torch.load_file(path) if is_safetensors else torch.load(path, "cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise InputError(
            f"{path} is not a file of plain tensors, and raamil runs no code from a weights file. "
            "Save the model's state dict alone, as safetensors."
        ) from None
    except Exception as error:
        raise InputError(f"{path} cannot be read as weights ({error}). Check or download it again.") from None
    for wrapper in ("state_dict", "model"):
        state = state.get(wrapper, state) if isinstance(state, dict) else state
    if not isinstance(state, dict):
        raise InputError(f"{path} holds no state dict. Save the model's state dict alone, as safetensors.")
    return {str(key).removeprefix("module."): value for key, value in state.items()}


def _filled(model: nn.Module, state: Weights, origin: object, name: str) -> nn.Module:
    """Load every weight that the model has. Of those left over, only a classifier's may go unused."""
    wanted = model.state_dict()
    misfits = [key for key, tensor in wanted.items() if getattr(state.get(key), "shape", None) != tensor.shape]
    parts = {key.split(".")[0] for key in wanted} - {"head"} | {"reg_token", "dist_token"}
    misfits += [key for key in state if key not in wanted and key.split(".")[0] in parts]
    if misfits:
        raise InputError(
            f'{origin} does not fit the encoder "{name}": {listed(misfits, 3)} are missing, unexpected or of '
            "another shape. Give the --encoder that these weights were made for."
        )
    model.load_state_dict({key: state[key] for key in wanted})
    return model


def _dinov2_for_timm(state: Weights) -> Weights:
    """Rename the transformers format's keys, and fit the position embedding to a 14 x 14 grid."""
    renamed = {}
    for key, tensor in state.items():
        for theirs, ours in _TRANSFORMERS_TO_TIMM.items():
            key = key.replace(theirs, ours)
        renamed[key] = tensor
    for key in [key for key in renamed if ".query." in key]:
        parts = [renamed.pop(key.replace("query", part)) for part in ("query", "key", "value")]
        renamed[key.replace("query", "qkv")] = torch.cat(parts)
    if "pos_embed" in renamed:
        first, patches = renamed["pos_embed"][:, :1], renamed["pos_embed"][:, 1:]
        square = patches.float().mT.unflatten(2, (round(patches.shape[1] ** 0.5), -1))
        resized = functional.interpolate(square, size=(14, 14), mode="bicubic")  # As transformers does.
        renamed["pos_embed"] = torch.cat([first, resized.flatten(2).mT], dim=1)
    return renamed

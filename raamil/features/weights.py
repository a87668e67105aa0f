"""Weights files as publishers save them, read without running code and put under timm's names."""

import pickle
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import safetensors.torch
import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError, RemoteEntryNotFoundError
from timm.models.vision_transformer import VisionTransformer, checkpoint_filter_fn
from torch import Tensor, nn
from torch.nn import functional

from raamil.errors import InputError, listed

Weights = dict[str, Tensor]

_TRANSFORMERS_TO_TIMM = {  # Applied in this order.
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "embeddings.": "",
    "encoder.layer": "blocks",
    "attention.output.dense": "attn.proj",
    "attention.attention": "attn",
    "intermediate.dense": "mlp.fc1",
    "output.dense": "mlp.fc2",
    "weights_in": "fc1",
    "weights_out": "fc2",
    "layer_scale1.lambda1": "ls1.gamma",
    "layer_scale2.lambda1": "ls2.gamma",
    "layernorm_before": "norm1",
    "layernorm_after": "norm2",
    "layernorm": "norm",
}


def download(repository: str, files: Sequence[str]) -> Path:
    """The first of ``files`` that a Hugging Face repository has."""
    for file in files:  # A copy on disk first: it is quicker, works offline, and cannot change under a study.
        with suppress(LocalEntryNotFoundError):
            return Path(hf_hub_download(repository, file, local_files_only=True))
    for file in files[:-1]:
        with suppress(RemoteEntryNotFoundError):
            return Path(hf_hub_download(repository, file))
    return Path(hf_hub_download(repository, files[-1]))


def read_weights(path: Path) -> Weights:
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
    for wrapper in ("state_dict", "model", "teacher"):
        state = state.get(wrapper, state) if isinstance(state, dict) else state
    if not isinstance(state, dict):
        raise InputError(f"{path} holds no state dict. Save the model's state dict alone, as safetensors.")
    return {str(key).removeprefix("module.").removeprefix("backbone."): value for key, value in state.items()}


def for_timm(state: Weights, model: nn.Module) -> Weights:
    """A ViT's weights in transformers' or DINOv2's form as timm has them, with positions for the model's grid."""
    if not isinstance(model, VisionTransformer):
        return state
    if "embeddings.cls_token" in state:
        state = _from_transformers(state, model.patch_embed.grid_size)
    patches = state.get("patch_embed.proj.weight")
    if patches is None or patches.shape != model.patch_embed.proj.weight.shape:
        return state  # Another model's. timm would resample it until it fits.
    return checkpoint_filter_fn(state, model)


def fill(model: nn.Module, state: Weights, origin: object, name: str) -> nn.Module:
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


def _from_transformers(state: Weights, grid: tuple[int, int]) -> Weights:
    renamed = {}
    for key, tensor in state.items():
        for theirs, ours in _TRANSFORMERS_TO_TIMM.items():
            key = key.replace(theirs, ours)
        renamed[key] = tensor
    for key in [key for key in renamed if ".query." in key]:
        parts = [renamed.pop(key.replace("query", part)) for part in ("query", "key", "value")]
        renamed[key.replace("query", "qkv")] = torch.cat(parts)
    first = renamed["pos_embed"][:, :1]
    patches = renamed["pos_embed"][:, 1:]
    square = patches.float().mT.unflatten(2, (round(patches.shape[1] ** 0.5), -1))
    resized = functional.interpolate(square, size=grid, mode="bicubic")  # As transformers does.
    renamed["pos_embed"] = torch.cat([first, resized.flatten(2).mT], dim=1)
    return renamed

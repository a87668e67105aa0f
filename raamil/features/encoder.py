"""A frozen image encoder, together with the preprocessing and the licence that belong to it."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import timm
import torch
from PIL import Image
from torch import Tensor, nn

from raamil.errors import InputError
from raamil.features.products import freeze
from raamil.nn.neighbours import Grid

PREPROCESSING = 1
"""Part of every cache key. Raise it when the same pixels would give other tokens."""
BATCH = 8


@dataclass(frozen=True)
class EncoderSpec:
    """All that it takes, with the weights, to build an encoder again with no model hub."""

    name: str
    architecture: str
    arguments: dict[str, Any]
    size: tuple[int, int]
    """Height and width of the input."""
    mean: tuple[float, ...]
    std: tuple[float, ...]
    licence: str

    def build(self) -> nn.Module:
        """The architecture, with no weights yet."""
        return timm.create_model(self.architecture, pretrained=False, **{**self.arguments, "num_classes": 0})


class Encoder:
    """Images to a grid of tokens: the last layer after its norm, without class or register tokens."""

    def __init__(self, spec: EncoderSpec, model: nn.Module) -> None:
        freeze(model)
        self.spec, self.device = spec, torch.device("cpu")
        self.model: Any = model
        self._mean, self._std = (torch.tensor(values).view(3, 1, 1) for values in (spec.mean, spec.std))
        _, rows, columns, self.width = self._features(torch.zeros(1, 3, *spec.size)).shape
        self.grid: Grid = (rows, columns)

    def to(self, device: torch.device) -> "Encoder":
        self.model.to(device)
        self.device = device
        return self

    def pixels(self, image: Image.Image) -> Tensor:
        """The whole RGB image, resized with antialiasing and normalised: (1, 3, height, width)."""
        height, width = self.spec.size
        # Large images are first averaged down to no less than three times the target, which is far quicker.
        small = image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3)
        return ((torch.from_numpy(np.array(small)).permute(2, 0, 1) / 255 - self._mean) / self._std)[None]

    def encode(self, image: Image.Image) -> Tensor:
        """(tokens, D) in float16."""
        return self.encode_bag([image])[0]

    def encode_bag(self, images: Iterable[Image.Image]) -> list[Tensor]:
        """``encode`` in batches, which several threads share better. Only one full-size image is held at a time.

        A batch can change a token's last bit, so what goes into the cache is encoded on its own.
        """
        pixels, tokens = map(self.pixels, images), list[Tensor]()
        while batch := list(islice(pixels, BATCH)):
            grids = self._features(torch.cat(batch)).flatten(1, 2).half().cpu()
            if not grids.isfinite().all():
                raise InputError(f"The encoder {self.spec.name} gives tokens that float16 cannot hold. Use another.")
            tokens += grids.unbind()
        return tokens

    @torch.no_grad()
    def _features(self, pixels: Tensor) -> Tensor:
        """(images, rows, columns, D)."""
        features = self.model.forward_features(pixels.to(self.device))
        if features.ndim == 4:
            return features if getattr(self.model, "output_fmt", None) == "NHWC" else features.permute(0, 2, 3, 1)
        patches = features[:, getattr(self.model, "num_prefix_tokens", 0) :]
        height, width = self.spec.size
        rows = round((patches.shape[1] * height / width) ** 0.5)
        if features.ndim != 3 or patches.shape[1] % rows:
            raise InputError(f"The features of {self.spec.name} do not form a grid. Use another --encoder.")
        return patches.unflatten(1, (rows, -1))

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that decides the tokens, and of nothing else."""
        spec = self.spec
        described = [PREPROCESSING, spec.architecture, spec.arguments, spec.size, spec.mean, spec.std]
        digest = hashlib.sha256(json.dumps(described, sort_keys=True).encode())
        for name, tensor in sorted(self._weights().items()):
            digest.update(name.encode())
            digest.update(tensor.numpy().tobytes())
        return digest.hexdigest()[:32]

    def _weights(self) -> dict[str, Tensor]:
        return {name: tensor.cpu().contiguous() for name, tensor in self.model.state_dict().items()}

    def save(self, folder: Path) -> None:
        (folder / "encoder.json").write_text(json.dumps(asdict(self.spec), indent=1))
        weights = {name: tensor.clone() for name, tensor in self._weights().items()}  # Untie shared ones.
        (folder / "encoder.safetensors").write_bytes(safetensors.torch.save(weights))

    @classmethod
    def load(cls, folder: Path) -> "Encoder":
        spec = EncoderSpec(**json.loads((folder / "encoder.json").read_text()))
        model = spec.build()
        model.load_state_dict(safetensors.torch.load_file(folder / "encoder.safetensors"))
        return cls(spec, model)

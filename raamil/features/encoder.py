"""A frozen image encoder, together with the preprocessing and the licence that belong to it."""

import hashlib
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from raamil.devices import is_out_of_memory, turn_on
from raamil.errors import InputError, MachineError
from raamil.images.positions import Grid, Size
from raamil.nn.products import freeze
from raamil.release_0_1 import EncoderCalls
from raamil.sources.feature_file import FeatureFile
from raamil.sources.kinds import source_at
from raamil.sources.picture import Picture
from raamil.sources.source import Source
from raamil.sources.tiles import Tiles, resized

PREPROCESSING = 1
"""Part of every cache key. Raise it when the same pixels would give other tokens."""
BATCH = {"cpu": 8, "cuda": 64, "mps": 32}
"""Tiles that pass through the encoder at once, by the kind of device."""
_HAEMATOXYLIN_AND_EOSIN = [(0.65, 0.70, 0.29), (0.07, 0.99, 0.11)]
"""Each stain's optical density in red, green and blue."""

Wanted = Sequence[tuple[Sequence[int | None], Grid]]
"""For each view, its layers, and the grid that a tile's tokens are averaged down to."""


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
        import timm  # It takes seconds, which a model of features is spared.

        arguments = {**self.arguments, "num_classes": 0}
        if "mlp_layer" in arguments:  # timm looks up its other layers' names itself.
            arguments["mlp_layer"] = getattr(timm.layers, arguments["mlp_layer"])
        return timm.create_model(self.architecture, pretrained=False, **arguments)


class Encoder(EncoderCalls):
    """Images to a grid of tokens: a layer's output after the final norm, without class or register tokens."""

    placed = True

    def __init__(self, spec: EncoderSpec, model: nn.Module) -> None:
        freeze(model)
        self.spec = spec
        self.name = spec.name
        self.licence = spec.licence
        self.input_size: Size = (spec.size[1], spec.size[0])
        self.device = torch.device("cpu")
        self.model: Any = model
        self._batch_limit = max(BATCH.values())
        """Halved whenever memory runs out."""
        self._shapes: dict[int | None, tuple[Grid, int]] = {None: self._measured(None)}

    @cached_property
    def layers(self) -> int:
        """How many can give tokens: a transformer's blocks, or a convolutional network's stages."""
        return len(self.model.feature_info) if hasattr(self.model, "forward_intermediates") else 0

    def shape(self, layer: int | None) -> tuple[Grid, int]:
        """The grid and the width of a layer's tokens."""
        if layer is None or layer in self._shapes:
            return self._shapes[layer]
        if not 1 <= layer <= self.layers:
            choice = f"Give 1 to {self.layers}" if self.layers else "Leave --layer out"
            raise InputError(f"The encoder {self.name} has no layer {layer} that gives tokens. {choice}.")
        try:
            return self._shapes.setdefault(layer, self._measured(layer))
        except (AssertionError, IndexError, TypeError, ValueError):  # timm counts some models' stages in two ways.
            raise InputError(f"The encoder {self.name} gives no tokens at layer {layer}. Leave --layer out.") from None

    def _measured(self, layer: int | None) -> tuple[Grid, int]:
        _, rows, columns, width = self.grids(torch.zeros(1, 3, *self.spec.size), [layer])[0].shape
        return (rows, columns), width

    def common_grid(self, tile_grid: Grid, tile: int | None) -> Grid | None:
        """The grid that every source fills. Only whole images have one."""
        return tile_grid if tile is None else None

    def to(self, device: torch.device) -> "Encoder":
        self.model.to(device)
        self.device = device
        return self

    def source(self, path: Path, content: bytes | None = None) -> Source:
        """A file that is given to this encoder's model. What is sent as ``content`` can only be a picture."""
        return source_at(path) if content is None else Picture(path, content=content)

    def checked(self, source: Source) -> Source:
        if isinstance(source, FeatureFile):
            raise InputError(f"{source.path} holds features, and this model takes images or slides. Give those.")
        return source

    def tokens(self, tiles: Tiles, wanted: Wanted) -> Iterator[list[Tensor]]:
        """A batch at a time, by one pass: for each of ``wanted``, (tiles, tokens, D) with its layers side by side."""
        layers = list(dict.fromkeys(layer for its_layers, _ in wanted for layer in its_layers))

        def encode(batch: Tensor) -> list[list[Tensor]]:
            try:
                with turn_on(self.device):
                    found = dict(zip(layers, self.grids(batch, layers), strict=True))
                    pooled = ([_pooled(found[layer], grid) for layer in its_layers] for its_layers, grid in wanted)
                    return [[self.rounded(torch.cat(each, dim=-1)) for each in pooled]]
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if len(batch) == 1:
                    raise MachineError(
                        f"The GPU has too little memory for {self.name}. Free it, or use --device cpu."
                    ) from None
            self._batch_limit = min(self._batch_limit, len(batch) // 2)
            return [tokens for part in batch.split(len(batch) // 2) for tokens in encode(part)]

        for batch in self.batches(tiles.images):
            yield from encode(batch)

    def example_file(self) -> bytes:
        """An image from a formula, with two stains for a model that normalises them."""
        disc = Image.radial_gradient("L").resize((48, 48))
        ramp = Image.linear_gradient("L").resize((48, 48))
        stains = np.dstack([255 - np.asarray(disc), np.asarray(ramp)]) / 255
        buffer = io.BytesIO()
        Image.fromarray((240 * np.exp(-stains @ _HAEMATOXYLIN_AND_EOSIN)).astype(np.uint8)).save(buffer, "PNG")
        return buffer.getvalue()

    def pixels(self, image: Image.Image) -> Tensor:
        """The whole RGB image, resized and normalised: (1, 3, height, width)."""
        values = torch.from_numpy(np.array(resized(image, self.input_size))).permute(2, 0, 1) / 255
        mean, std = torch.tensor([self.spec.mean, self.spec.std]).view(2, 3, 1, 1)
        return ((values - mean) / std)[None]

    def batches(self, images: Iterable[Image.Image]) -> Iterator[Tensor]:
        """``pixels``, a batch at a time. Only one full-size image is held at once."""
        pixels = map(self.pixels, images)
        while batch := list(islice(pixels, min(BATCH[self.device.type], self._batch_limit))):
            yield torch.cat(batch)

    @torch.no_grad()
    def grids(self, pixels: Tensor, layers: Sequence[int | None]) -> list[Tensor]:
        """Each layer's (images, rows, columns, D). Layers count from 1, and the pass stops at the deepest.

        ``None`` is the encoder's own output. For a transformer that is its last layer.
        """
        numbered = sorted({layer for layer in layers if layer is not None})
        if not numbered:
            return [self._as_grids(self.model.forward_features(pixels.to(self.device)))]
        early = None not in layers
        given = self.model.forward_intermediates(
            pixels.to(self.device),
            indices=[layer - 1 for layer in numbered],
            norm=True,
            stop_early=early,
            intermediates_only=early,  # Some of timm's models stop early only so.
            output_fmt="NCHW",
        )
        found = dict(zip(numbered, given if early else given[1], strict=True))
        return [self._as_grids(given[0]) if layer is None else found[layer].permute(0, 2, 3, 1) for layer in layers]

    def rounded(self, grids: Tensor) -> Tensor:
        """(images, rows, columns, D) -> (images, tokens, D) in float16, on the CPU."""
        tokens = grids.flatten(1, 2).half().cpu()
        if not tokens.isfinite().all():
            raise InputError(f"The encoder {self.name} gives tokens that float16 cannot hold. Use another.")
        return tokens

    def _as_grids(self, features: Tensor) -> Tensor:
        """(images, rows, columns, D)."""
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


def _pooled(grids: Tensor, grid: Grid) -> Tensor:
    """(tiles, rows, columns, D), averaged down to ``grid``."""
    if grids.shape[1:3] == grid:
        return grids
    grids = grids.cpu() if grids.is_mps else grids  # It pools only to sizes that divide the grid.
    return functional.adaptive_avg_pool2d(grids.permute(0, 3, 1, 2), grid).permute(0, 2, 3, 1)

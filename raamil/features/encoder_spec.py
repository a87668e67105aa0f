"""What an encoder is, apart from its weights."""

from dataclasses import dataclass
from typing import Any

from torch import nn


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

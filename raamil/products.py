"""Float32 matrix products on the CPU, through the quicker of the two libraries inside torch.

``torch.mm`` calls MKL, which leaves AVX-512 unused on AMD processors; oneDNN uses it there, at about
twice the speed. The choice rests on the processor alone, never on a timing, so results repeat.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

_ONEDNN = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """``x @ weight.T + bias``, for use where no gradient is recorded."""
    if _ONEDNN and x.is_cpu:
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return functional.linear(x, weight, bias)


class _FrozenLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def freeze(model: nn.Module) -> None:
    """Put a model in inference mode for good, with its linear layers on the quicker product."""
    model.eval().requires_grad_(False)
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = _FrozenLinear

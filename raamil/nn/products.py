"""Float32 matrix products on the CPU, through the quicker of the two libraries inside torch.

``torch.mm`` calls MKL, which is the quicker on Intel's processors but leaves AVX-512 unused on others. oneDNN uses it
there, which halved the products' time on an AMD EPYC. The choice rests on the processor alone, never on a timing, so
results repeat.
"""

import platform
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn


def _made_by_intel() -> bool:
    try:
        return "GenuineIntel" in Path("/proc/cpuinfo").read_text()
    except OSError:
        return "Intel" in platform.processor()


_ONEDNN = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and not _made_by_intel()
)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """``x @ weight.T + bias``, for use where no gradient is recorded."""
    if _ONEDNN and x.is_cpu:  # The operator that torch's compiler calls. Unlike ``to_mkldnn``, it copies nothing.
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return nn.functional.linear(x, weight, bias)


def product(left: np.ndarray, right: np.ndarray, spare: np.ndarray) -> np.ndarray:
    """``left @ right``. The result is ``spare`` itself where the library can write into it."""
    if _ONEDNN:
        return linear(torch.from_numpy(left), torch.from_numpy(right.T)).numpy()
    torch.mm(torch.from_numpy(left), torch.from_numpy(right), out=torch.from_numpy(spare))
    return spare


class _FrozenLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def freeze(model: nn.Module) -> None:
    """Put a model in inference mode for good, with its linear layers on the quicker product."""
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = _FrozenLinear
    model.eval().requires_grad_(False)

"""``MILNetwork``'s forward and backward pass and AdamW for training on a CPU, with no autograd."""

import math
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from raamil.features.products import product
from raamil.nn.network import MILNetwork, RegionAffinityAttention
from raamil.training import head_kernels, token_kernels
from raamil.training.token_kernels import Array, f32


def _views(*parameters: Tensor, flat: bool = True) -> tuple[list[Array], list[Array]]:
    """The parameters' memory, and their gradients'."""
    values, gradients = [], []
    for parameter in parameters:
        if parameter.grad is None:
            parameter.grad = torch.zeros_like(parameter)
        shape = -1 if flat else parameter.shape
        values.append(parameter.detach().numpy().reshape(shape))
        gradients.append(parameter.grad.numpy().reshape(shape))
    return values, gradients


class _Workspace:
    """One allocation for all of a step's arrays. It is reused, and NumPy asks for huge pages for it."""

    def __init__(self) -> None:
        self._memory, self._first = np.empty(0, f32), 0

    def arrays(self, *shapes: tuple[int, ...]) -> list[Array]:
        """Each starts on a cache line, which matters to wide vector loads. Earlier arrays are overwritten."""
        sizes = [math.prod(shape) for shape in shapes]
        if len(self._memory) < (needed := sum(sizes) + 16 * (len(sizes) + 1)):
            self._memory = np.empty(max(needed, 2**22), f32)
            self._first = -self._memory.ctypes.data % 64 // 4
        start, arrays = self._first, []
        for shape, size in zip(shapes, sizes, strict=True):
            arrays.append(self._memory[start : start + size].reshape(shape))
            start += size + -size % 16
        return arrays


class _Refinement:
    """Region-affinity attention. ``backward`` belongs to the last ``forward``."""

    def __init__(self, raa: RegionAffinityAttention) -> None:
        self._mlp, self._d_mlp = _views(raa.affinity_in.weight, raa.affinity_in.bias, raa.affinity_out.weight)
        self._norm, self._d_norm = _views(raa.norm.weight, raa.norm.bias, raa.gate)
        self._eps, self._workspace = f32(raa.norm.eps), _Workspace()
        index, on_grid = raa.index.numpy(), ~raa.off_grid.numpy()
        visits = np.zeros((len(index), raa.kernel_size**2 + 3, 2), np.int32)
        visits[..., 0] = -1
        for token, present in enumerate(on_grid):
            columns = np.flatnonzero(present)
            visits[token, :, 1] = token
            visits[token, : len(columns)] = np.stack([columns, index[token, columns]], axis=1)
        self._on_grid, self._visits = on_grid.astype(f32), (visits, on_grid.sum(axis=1))

    def forward(self, z: Array, d: Array, out: Array) -> None:
        gain, bias, gate = self._norm
        arrays = self._workspace.arrays(z.shape[1:], z.shape, z.shape[:2], d.shape, d.shape, (3, z.shape[2]))
        self._kept = (z, d, *arrays)
        image, normed, inverse_sd, alpha, _, _ = arrays
        token_kernels.affinities(d, self._on_grid, *self._mlp, alpha)
        token_kernels.refine(z, image, alpha, *self._visits, gain, bias, gate[0], self._eps, normed, inverse_sd, out)

    def backward(self, d_out: Array, weights: Array, d_pooled: Array) -> None:
        z, d, image, normed, inverse_sd, alpha, d_alpha, sums = self._kept
        gain, bias, gate = self._norm
        d_alpha[:], sums[:] = 0, 0
        incoming = (d_out.reshape(z.shape), weights.reshape(z.shape[:2]), d_pooled)
        token_kernels.refine_backward(
            z, image, normed, inverse_sd, *incoming, *self._visits, gain, gate[0], d_alpha, sums
        )
        token_kernels.affinities_backward(d, alpha, d_alpha, *self._mlp, *self._d_mlp)
        token_kernels.norm_gradients(sums, gain, bias, gate[0], *self._d_norm)


class CompiledNetwork:
    """The same logits and gradients as ``network`` and ``focal_loss``, within float32 rounding.

    It takes float16 tokens. It shares the network's parameters and their ``grad``, which may from then on
    only change in place.
    """

    def __init__(self, network: MILNetwork) -> None:
        self._raa, self._workspace = None if network.raa is None else _Refinement(network.raa), _Workspace()
        (self._w_ab,), (self._d_w_ab,) = _views(network.attention.w_ab.weight, flat=False)
        (self._w_c,), (self._d_w_c,) = _views(network.attention.w_c.weight)
        first, _, self._dropout, second = cast(Any, network.classifier)
        self._first, self._d_first = _views(first.weight, first.bias, flat=False)
        self._second, self._d_second = _views(second.weight, second.bias, flat=False)
        self._ones = torch.ones(first.out_features)

    def __call__(self, tokens: Tensor, distances: Tensor | None) -> Tensor:
        """(images, tokens, D) -> (classes,), with no dropout."""
        *_, pooled = self._pool(tokens, distances)
        return torch.from_numpy(self._classify(pooled, self._ones.numpy())[1])

    def backpropagate(
        self, tokens: Tensor, distances: Tensor | None, label: int, *, weight: float, gamma: float, smoothing: float
    ) -> float:
        """Return one bag's loss, and set the parameters' ``grad``, which must be zero, to its gradients."""
        kept = self._dropout(self._ones).numpy()
        x, hidden, weights, pooled = self._pool(tokens, distances)
        active, logits = self._classify(pooled, kept)
        loss, d_logits = head_kernels.focal(logits, label, float(weight), float(gamma), float(smoothing))

        d_active = head_kernels.dense_backward(active, self._second[0], d_logits, *self._d_second)
        d_pooled = head_kernels.dense_backward(pooled, self._first[0], d_active * kept * (active > 0), *self._d_first)
        token_kernels.pool_backward(x, hidden.reshape(len(x), 2, -1), self._w_c, weights, pooled, d_pooled, self._d_w_c)
        self._d_w_ab[:] = product(hidden.T, x, self._d_w_ab)
        if self._raa is not None:
            self._raa.backward(product(hidden, self._w_ab, x), weights, d_pooled)
        return loss

    def _pool(self, tokens: Tensor, distances: Tensor | None) -> tuple[Array, Array, Array, Array]:
        """The refined tokens, their gated activations, their attention, and the bag embedding."""
        z = tokens.numpy().view(np.int16)
        count, width = z.shape[0] * z.shape[1], z.shape[2]
        x, hidden, weights, pooled = self._workspace.arrays(
            (count, width), (count, len(self._w_ab)), (count,), (width,)
        )
        if self._raa is None or distances is None:
            token_kernels.widen(z, x)
        else:
            self._raa.forward(z, distances.numpy(), x.reshape(z.shape))
        hidden = product(x, self._w_ab.T, hidden)
        token_kernels.pool(x, hidden.reshape(count, 2, -1), self._w_c, weights, pooled)
        return x, hidden, weights, pooled

    def _classify(self, pooled: Array, kept: Array) -> tuple[Array, Array]:
        active = np.maximum(head_kernels.dense(pooled, *self._first), 0) * kept
        return active, head_kernels.dense(active, *self._second)


class CompiledAdamW:
    """Takes ``optimiser``'s steps for it, at the settings in its groups, and leaves the gradients at zero."""

    def __init__(self, optimiser: torch.optim.AdamW) -> None:
        self._steps = 0
        self._groups: list[tuple[dict[str, Any], list[list[Array]]]] = []
        for group in optimiser.param_groups:
            arrays = [
                [*pair, *torch.zeros(2, len(pair[0])).numpy()] for pair in zip(*_views(*group["params"]), strict=True)
            ]
            self._groups.append((group, arrays))

    def step(self) -> None:
        self._steps += 1
        for group, parameters in self._groups:
            settings = tuple(map(float, (group["lr"], group["weight_decay"], *group["betas"], group["eps"])))
            for arrays in parameters:
                head_kernels.adamw(*arrays, self._steps, *settings)

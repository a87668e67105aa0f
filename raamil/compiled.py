"""``MILNetwork``'s forward and backward pass for training on a CPU, on the loops in ``kernels.py``."""

from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from raamil import kernels
from raamil.neighbours import Grid, neighbourhood
from raamil.network import MILNetwork, RegionAffinityAttention
from raamil.products import linear


def compiled_logits(network: MILNetwork, tokens: Tensor, distances: Tensor | None) -> Tensor:
    """The same logits and gradients as ``network(tokens, distances)``, within float32 rounding."""
    raa, attention = network.raa, network.attention
    parameters = [attention.w_ab.weight, attention.w_c.weight]
    if raa is not None:
        parameters += [raa.affinity_in.weight, raa.affinity_in.bias, raa.affinity_out.weight]
        parameters += [raa.norm.weight, raa.norm.bias, raa.gate]
    return network.classifier(_Pool.apply(raa, tokens, distances, *parameters))


@cache
def _tables(grid: Grid, kernel_size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The neighbourhood as the kernels read it: ``on_grid``, ``visits`` and ``counts``."""
    index, on_grid = (table.numpy() for table in neighbourhood(grid, kernel_size))
    visits = np.zeros((len(index), kernel_size**2 + 3, 2), np.int32)
    visits[..., 0] = -1
    for token, present in enumerate(on_grid):
        columns = np.flatnonzero(present)
        visits[token, :, 1] = token
        visits[token, : len(columns)] = np.stack([columns, index[token, columns]], axis=1)
    return on_grid.astype(np.float32), visits, on_grid.sum(axis=1)


def _empty(*shape: int) -> np.ndarray:
    # Torch aligns its memory to a cache line and NumPy does not, which matters to wide vector loads.
    return torch.empty(shape).numpy()


class _Refinement:
    """One bag's pass through region-affinity attention."""

    def __init__(self, raa: RegionAffinityAttention, z: np.ndarray, d: np.ndarray, *values: np.ndarray) -> None:
        *self.mlp, self.gain, self.bias, gate = values
        self.z, self.d, self.gate = z, d, gate[0]
        on_grid, *self.visits = _tables(raa.grid, raa.kernel_size)
        self.alpha, self.inverse_sd = _empty(*d.shape), _empty(*z.shape[:2])
        self.normed, self.out = _empty(*z.shape), _empty(*z.shape)
        kernels.affinities(d, on_grid, *self.mlp, self.alpha)
        terms = (self.gain, self.bias, self.gate, np.float32(raa.norm.eps))
        kernels.refine(z, self.alpha, *self.visits, *terms, self.normed, self.inverse_sd, self.out)

    def gradients(self, d_out: np.ndarray, weights: np.ndarray, d_pooled: np.ndarray) -> list[np.ndarray]:
        z, gate = self.z, self.gate
        d_alpha = np.zeros_like(self.alpha)
        sums = torch.zeros(3, z.shape[2]).numpy()
        incoming = (d_out.reshape(z.shape), weights.reshape(z.shape[:2]), d_pooled)
        kernels.refine_backward(
            z, self.normed, self.inverse_sd, *incoming, *self.visits, self.gain, gate, d_alpha, sums
        )
        mlp = np.zeros((3, len(self.mlp[0])), np.float32)
        kernels.affinities_backward(self.d, self.alpha, d_alpha, *self.mlp, mlp)
        by_normed, by_one, by_z = sums
        d_gate = (self.gain * by_normed + self.bias * by_one - by_z).sum()
        return [mlp[0, :, None], mlp[1], mlp[2:], gate * by_normed, gate * by_one, np.array(d_gate)]


class _Pool(torch.autograd.Function):
    """Tokens to the bag embedding. The tokens are frozen, so only the parameters get gradients."""

    @staticmethod
    def forward(
        ctx: Any, raa: RegionAffinityAttention | None, tokens: Tensor, distances: Tensor, *parameters: Tensor
    ) -> Tensor:
        w_ab = parameters[0].detach()
        w_c, *values = (parameter.detach().numpy().reshape(-1) for parameter in parameters[1:])
        refinement = None if raa is None else _Refinement(raa, tokens.numpy(), distances.numpy(), *values)
        x = (tokens if refinement is None else torch.from_numpy(refinement.out)).flatten(0, 1)
        hidden = linear(x, w_ab)
        weights, pooled = _empty(len(x)), _empty(x.shape[1])
        arrays = (x.numpy(), hidden.numpy().reshape(len(x), 2, -1), w_c, weights, pooled)
        kernels.pool(*arrays)
        ctx.kept = (refinement, x, hidden, w_ab, arrays)
        return torch.from_numpy(pooled)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_pooled: Tensor) -> tuple[Tensor | None, ...]:
        refinement, x, hidden, w_ab, arrays = ctx.kept
        del ctx.kept  # The kernels overwrite it, so a second backward pass must fail.
        _, _, w_c, weights, _ = arrays
        incoming, d_w_c = d_pooled.contiguous().numpy(), torch.zeros(1, len(w_c))
        kernels.pool_backward(*arrays, incoming, d_w_c.numpy()[0])
        gradients = [linear(hidden.T, x.T), d_w_c]
        if refinement is not None:
            d_out = linear(hidden, w_ab.T).numpy()
            gradients += map(torch.from_numpy, refinement.gradients(d_out, weights, incoming))
        return None, None, None, *gradients

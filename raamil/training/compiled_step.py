"""``MILNetwork``'s forward and backward pass and AdamW for training on a CPU, with no autograd.

It is kept because a step takes at least 1.5 times as long in torch: see docs/benchmarks.md.
"""

import copy
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from raamil.features.cache import Blocks
from raamil.nn.loss import FocalLoss, Loss
from raamil.nn.neighbours import grid_index, neighbour_distances
from raamil.nn.network import MILNetwork, RegionAffinityAttention
from raamil.nn.products import product
from raamil.training import head_kernels, pooling_kernels, token_kernels
from raamil.training.sampling import parts
from raamil.training.token_kernels import Array, f32

WHOLE_VALUES = 40_000_000
"""A step holds 14 bytes for each value of a bag's tokens. A bag with more values than this is taken in parts."""
PART_VALUES = 2**23

_KNOWN_TENSORS = {
    "attention.w_ab.weight", "attention.w_c.weight", "classifier.0.weight", "classifier.0.bias", "classifier.3.weight",
    "classifier.3.bias", "raa.gate", "raa.affinity_in.weight", "raa.affinity_in.bias", "raa.affinity_out.weight",
    "raa.norm.weight", "raa.norm.bias", "standardiser.centre", "standardiser.scale",
}  # fmt: skip


def can_compile(network: MILNetwork) -> bool:
    """Whether the loops compute what the network's own ``forward`` does, on a made-up bag and made-up weights.

    So a network that someone has changed trains in torch, even if its member still says that it can be compiled.
    """
    if not network.state_dict().keys() <= _KNOWN_TENSORS or len(network.classifier) != 4:
        return False
    probe, random = copy.deepcopy(network).eval(), torch.Generator().manual_seed(0)
    for tensor in probe.state_dict().values():
        tensor.copy_(torch.randn(tensor.shape, generator=random) * 2 / math.sqrt(max(tensor.shape[1:], default=4)))
    bag = Blocks(torch.randn(2, 9, probe.attention.w_ab.in_features, generator=random).half())
    if probe.raa is not None:
        index = grid_index((3, 3), probe.raa.kernel_size)
        bag = Blocks(bag.tokens, neighbour_distances(bag.tokens.float(), index), index)
    with torch.no_grad():
        expected = probe(bag.tokens.float(), bag.distances, bag.index)
    return bool((CompiledNetwork(probe)(bag) - expected).abs().max() <= 1e-3 * (1 + expected.abs().max()))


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


class _Scratch:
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
        self._eps, self._scratch = f32(raa.norm.eps), _Scratch()

    def forward(self, z: Array, scaling: Array, d: Array, index: Array, out: Array) -> None:
        gain, bias, gate = self._norm
        on_grid, *self._visits = token_kernels.list_visits(index)
        arrays = self._scratch.arrays(z.shape[1:], out.shape, out.shape[:2], d.shape, d.shape, (3, z.shape[2]))
        self._kept = (z, scaling, d, *arrays)
        image, normed, inverse_sd, alpha, _, _ = arrays
        token_kernels.affinities(d, on_grid, *self._mlp, alpha)
        norm = (gain, bias, gate[0], self._eps)
        token_kernels.refine(z, scaling, image, alpha, *self._visits, *norm, normed, inverse_sd, out)

    def backward(self, d_out: Array, weights: Array, d_pooled: Array) -> None:
        z, scaling, d, image, normed, inverse_sd, alpha, d_alpha, sums = self._kept
        gain, bias, gate = self._norm
        d_alpha[:], sums[:] = 0, 0
        kept = (z, scaling, image, normed, inverse_sd)
        incoming = (d_out.reshape(normed.shape), weights.reshape(inverse_sd.shape), d_pooled)
        token_kernels.refine_backward(*kept, *incoming, *self._visits, gain, gate[0], d_alpha, sums)
        token_kernels.affinities_backward(d, alpha, d_alpha, *self._mlp, *self._d_mlp)
        token_kernels.norm_gradients(sums, gain, bias, gate[0], *self._d_norm)


class _Pass(NamedTuple):
    """A forward pass over a bag or a part of one. The next pass overwrites its arrays."""

    refined: Array
    hidden: Array
    weights: Array
    pooled: Array
    log_denominator: float


class CompiledNetwork:
    """The same logits and gradients as ``network`` and ``focal_loss``, within float32 rounding.

    It shares the network's parameters and their ``grad``, which may from then on only change in place.
    """

    def __init__(self, network: MILNetwork) -> None:
        self._raa = None if network.raa is None else _Refinement(network.raa)
        self._scratch = _Scratch()
        standardiser = network.standardiser
        self._scaling = np.empty((0, 0), f32) if standardiser is None else np.stack(list(standardiser.buffers()))
        (self._w_ab,), (self._d_w_ab,) = _views(network.attention.w_ab.weight, flat=False)
        (self._w_c,), (self._d_w_c,) = _views(network.attention.w_c.weight)
        first, _, self._dropout, second = cast(Any, network.classifier)
        self._first, self._d_first = _views(first.weight, first.bias, flat=False)
        self._second, self._d_second = _views(second.weight, second.bias, flat=False)
        self._ones = torch.ones(first.out_features)

    def __call__(self, bag: Blocks) -> Tensor:
        """The class logits, with no dropout."""
        pooled, _ = self._pool(bag)
        return torch.from_numpy(self._classify(pooled, self._ones.numpy())[1])

    def backpropagate(self, bag: Blocks, truth: Any, loss: Loss) -> float:
        """Return one bag's loss, and set the parameters' ``grad``, which must be zero, to its gradients."""
        kept = self._dropout(self._ones).numpy()
        pooled, passes = self._pool(bag)
        active, logits = self._classify(pooled, kept)
        value, d_logits = _with_gradient(loss, logits, truth)

        d_active = head_kernels.dense_backward(active, self._second[0], d_logits, *self._d_second)
        d_pooled = head_kernels.dense_backward(pooled, self._first[0], d_active * kept * (active > 0), *self._d_first)
        for number, (x, hidden, weights, _, _) in enumerate(passes):
            gated = hidden.reshape(len(x), 2, -1)
            pooling_kernels.pool_backward(x, gated, self._w_c, weights, pooled, d_pooled, self._d_w_c)
            if number == 0:  # In place, which saves a hundredth of a step.
                self._d_w_ab[:] = product(hidden.T, x, self._d_w_ab)
            else:
                self._d_w_ab += product(hidden.T, x, np.empty_like(self._d_w_ab))
            if self._raa is not None:
                self._raa.backward(product(hidden, self._w_ab, x), weights, d_pooled)
        return value

    def _pool(self, bag: Blocks) -> tuple[Array, Iterable[_Pass]]:
        """The bag embedding, and the passes to go back through. A part's is not kept, but made again when asked for."""
        if bag.tokens.numel() <= WHOLE_VALUES:
            whole = self._forward(bag)
            return whole.pooled, [whole]
        size = PART_VALUES // bag.tokens.shape[-1]
        found = [(part.pooled.copy(), part.log_denominator) for part in map(self._forward, parts(bag, size))]
        embeddings, log_denominators = map(np.array, zip(*found, strict=True))
        shares = torch.from_numpy(log_denominators).softmax(0).float().numpy()

        def again() -> Iterator[_Pass]:
            for part, share in zip(map(self._forward, parts(bag, size)), shares, strict=True):
                yield part._replace(weights=part.weights * share)

        return (shares[:, None] * embeddings).sum(0), again()

    def _forward(self, bag: Blocks) -> _Pass:
        z = bag.tokens.numpy().view(np.int16)
        (blocks, _, width), count = z.shape, bag.count
        x, hidden, weights, pooled = self._scratch.arrays((count, width), (count, len(self._w_ab)), (count,), (width,))
        if self._raa is None:
            token_kernels.load(z.reshape(x.shape), self._scaling, x)
        else:
            assert bag.distances is not None
            assert bag.index is not None
            self._raa.forward(z, self._scaling, bag.distances.numpy(), bag.index.numpy(), x.reshape(blocks, -1, width))
        hidden = product(x, self._w_ab.T, hidden)
        log_denominator = pooling_kernels.pool(x, hidden.reshape(count, 2, -1), self._w_c, weights, pooled)
        return _Pass(x, hidden, weights, pooled, log_denominator)

    def _classify(self, pooled: Array, kept: Array) -> tuple[Array, Array]:
        active = np.maximum(head_kernels.dense(pooled, *self._first), 0) * kept
        return active, head_kernels.dense(active, *self._second)


class CompiledAdamW(torch.optim.Optimizer):
    """torch's AdamW, except that a step leaves the gradients at zero.

    It is an ``Optimizer`` only so that a scheduler takes it. That class's constructor is not called: it imports
    torch's compiler, which would be a third of a worker's start.
    """

    def __init__(self, groups: list[dict[str, Any]], lr: float) -> None:
        self.param_groups = [{"lr": lr, "betas": (0.9, 0.999), "eps": 1e-8} | group for group in groups]
        self._steps = 0
        self._arrays = [
            [[*pair, *torch.zeros(2, len(pair[0])).numpy()] for pair in zip(*_views(*group["params"]), strict=True)]
            for group in groups
        ]

    def step(self) -> None:  # type: ignore[override]
        self._steps += 1
        for group, parameters in zip(self.param_groups, self._arrays, strict=True):
            settings = tuple(map(float, (group["lr"], group["weight_decay"], *group["betas"], group["eps"])))
            for arrays in parameters:
                head_kernels.adamw(*arrays, self._steps, *settings)


def _with_gradient(loss: Loss, logits: Array, truth: Any) -> tuple[float, Array]:
    if isinstance(loss, FocalLoss):
        weight = loss.class_weights[truth]
        return head_kernels.focal(logits, truth, float(weight), float(loss.gamma), float(loss.smoothing))
    return loss.with_gradient(logits, truth)

"""The optimiser step that the search runs, beside the floor, the same in torch, the literal equations and torchmil."""

import itertools
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torchmil.models import ABMIL

from benchmarks.timing import Row, interleaved
from raamil.images.positions import Grid
from raamil.nn.loss import focal_loss
from raamil.nn.neighbours import grid_index
from raamil.nn.network import MILNetwork
from raamil.nn.products import linear
from raamil.nn.settings import TrainingSettings
from raamil.training.jobs import DevelopmentBag, FoldJob
from raamil.training.trainer import Trainer, repeatable

CPU = torch.device("cpu")
KERNEL_SIZES = (3, 5, 7)


def measure_steps(job: FoldJob) -> list[Row]:
    """Bags of five images on one thread. Ours takes a different bag at every step."""
    keys, grid = job.keys, job.cache.grid
    assert grid is not None
    bags = tuple(DevelopmentBag(tuple(keys[5 * n : 5 * n + 5]), n % job.outcome.width, n % 5) for n in range(30))
    job = replace(job, bags=bags)
    tokens = job.cache.tokens(bags[0].keys).float()
    x, weight = tokens.flatten(0, 1), torch.randn(256, job.cache.width)
    upstream = torch.randn(len(x), 256)

    def ours(compiled: bool = True, **settings: Any) -> Callable[[], object]:
        trainer = Trainer(replace(job, settings=replace(job.settings, **settings)), CPU, compiled)
        bag = itertools.cycle(bags)
        return lambda: trainer.step(next(bag))

    def theirs(model: torch.nn.Module, loss: Callable[[], Tensor]) -> Callable[[], object]:
        optimiser = torch.optim.AdamW(model.parameters(), fused=True)

        def step() -> None:
            loss().backward()
            optimiser.step()
            optimiser.zero_grad()

        return step

    def literal(k: int) -> Callable[[], object]:
        settings = TrainingSettings(kernel_size=k)
        network = MILNetwork(settings, width=job.cache.width, classes=job.outcome.width)
        return theirs(
            network, lambda: focal_loss(_unfolded(network, tokens, grid), 0, weight=1, gamma=2, smoothing=0.05)
        )

    with repeatable(CPU):
        abmil = ABMIL(in_shape=(job.cache.width,), att_dim=128, gated=True)
        quick = {
            "floor": lambda: (x @ weight.T, upstream.T @ x, upstream @ weight),
            "own floor": lambda: (linear(x, weight), linear(upstream.T, x.T), linear(upstream, weight.T)),
            **{f"k = {k}": ours(kernel_size=k) for k in KERNEL_SIZES},
            **{f"torch {k}": ours(compiled=False, kernel_size=k) for k in KERNEL_SIZES},
            "vanilla": ours(model="vanilla"),
            "torchmil": theirs(
                abmil, lambda: functional.binary_cross_entropy_with_logits(abmil(x[None]), torch.ones(1))
            ),
        }
        time = interleaved(quick, rounds=30, burst=10)
        slow = interleaved({"floor": quick["floor"], **{str(k): literal(k) for k in KERNEL_SIZES}}, rounds=5)

    def each(times: dict[str, float], name: str, unit: float) -> str:
        return ", ".join(f"{times[name.format(k)] / unit:.2f}" for k in KERNEL_SIZES)

    return [
        ("floor, by torch.mm", f"{1000 * time['floor']:.2f} ms"),
        ("floor, by the products that raamil uses", f"{1000 * time['own floor']:.2f} ms"),
        ("floor by torch.mm / by those", f"{time['floor'] / time['own floor']:.2f}"),
        (
            "raamil's torch step / its Numba step",
            ", ".join(f"{time[f'torch {k}'] / time[f'k = {k}']:.2f}" for k in KERNEL_SIZES),
        ),
        ("step / floor, k = 3, 5, 7", each(time, "k = {}", time["floor"])),
        ("step / raamil's own floor", each(time, "k = {}", time["own floor"])),
        ("literal unfold step / floor", each(slow, "{}", slow["floor"])),
        ("vanilla step / torchmil's", f"{time['vanilla'] / time['torchmil']:.2f}"),
    ]


def _unfolded(network: MILNetwork, tokens: Tensor, grid: Grid) -> Tensor:
    """The equations as they are written, with every token's neighbours copied out."""
    raa = network.raa
    assert raa is not None
    maps = tokens.mT.unflatten(2, grid)
    near = functional.unfold(maps, raa.kernel_size, padding=raa.kernel_size // 2)
    near = near.unflatten(1, (tokens.shape[2], -1)).permute(0, 3, 2, 1)
    distances = (near - tokens[:, :, None]).square().mean(-1, keepdim=True)
    off_grid = grid_index(grid, raa.kernel_size)[..., None] < 0
    alpha = raa.affinity_out(raa.affinity_in(distances).relu()).masked_fill(off_grid, -torch.inf)
    refined = (tokens + raa.gate * (raa.norm((alpha.softmax(2) * near).sum(2)) - tokens)).flatten(0, 1)
    return network.classifier(network.attention(refined).softmax(0) @ refined)


def measure_growth(job: FoldJob, scratch: Path) -> list[Row]:
    """An epoch on 40 patients and on 400, every image with its own cache entry."""
    cache, bags = replace(job.cache, root=scratch), []
    for copy, bag in itertools.product(range(10), job.bags[:40]):
        bags.append(replace(bag, keys=tuple(f"{key}-{copy}" for key in bag.keys)))
        for original, key in zip(bag.keys, bags[-1].keys, strict=True):
            Path(cache.path(key)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(job.cache.path(original), cache.path(key))

    def epoch(patients: int) -> Callable[[], object]:
        trainer = Trainer(replace(job, cache=cache, bags=tuple(bags[:patients])), CPU)
        return lambda: (trainer.train_epoch(np.arange(len(trainer.training))), trainer.validate())

    with repeatable(CPU):
        time = interleaved({"few": epoch(40), "many": epoch(400)}, rounds=4)
    return [("an epoch on ten times the patients", f"{time['many'] / time['few']:.1f} times")]

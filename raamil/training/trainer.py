"""Training one fold (section 2.2.4 of the paper): a pure function of its ``FoldJob``."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from raamil.devices import one_thread
from raamil.features.cache import Blocks
from raamil.files import derived_seed
from raamil.members import member_for
from raamil.members.blend import as_partner
from raamil.members.networks import NetworkMember
from raamil.nn.network import MILNetwork
from raamil.training.compiled_step import CompiledAdamW, CompiledNetwork, can_compile
from raamil.training.jobs import DevelopmentBag, Diverged, Epoch, FoldJob, FoldResult, best_epoch
from raamil.training.sampling import sample

KEPT_BYTES = 2**27
"""Bags stay in a worker's memory up to this much, which saves reading them again in every epoch."""
KEPT_BYTES_IF_SAMPLED = 2**29
"""More, since a step would otherwise read all that it leaves out."""
_TOKENS_FOR_SCALE = 2048


class Trainer:
    """One fold's network and optimiser, with the steps that move them."""

    def __init__(self, job: FoldJob, device: torch.device, compiled: bool = True, sharers: int = 1) -> None:
        """A CPU takes the Numba step if the member and ``compiled`` allow it. All else is torch.

        ``sharers`` are the workers on its GPU, which keep bags in half of its memory between them.
        """
        settings, cache = job.settings, job.cache
        self.job, self.device = job, device
        self.training = [bag for bag in job.bags if bag.fold != job.fold]
        self.validation = [bag for bag in job.bags if bag.fold == job.fold]
        self.loss = job.outcome.loss(np.array([bag.truth for bag in self.training]), settings)
        self.kernel_size = settings.kernel_size if settings.uses_raa else None
        cache.prepare(job.keys, self.kernel_size)

        self.member = cast(type[NetworkMember], member_for(job.blend.lead, settings))
        self.network = self.member.untrained(settings, cache.width, job.outcome.width).to(device)
        if self.network.standardiser is not None:
            self.network.standardiser.load_state_dict(self._scaling())
        compiled = (
            compiled
            and device.type == "cpu"
            and self.member.softmax_pooling
            and can_compile(cast(MILNetwork, self.network))
        )
        self._compiled = CompiledNetwork(cast(MILNetwork, self.network)) if compiled else None
        adamw = CompiledAdamW if compiled else partial(torch.optim.AdamW, fused=True)
        self.optimiser = adamw(self._parameter_groups(), lr=settings.learning_rate)

        self._sampler = np.random.default_rng(derived_seed("tokens", job.seed, job.fold))
        self._kept: dict[DevelopmentBag, Blocks] = {}
        if settings.token_share < 1:
            self._kept_on, self._room = torch.device("cpu"), KEPT_BYTES_IF_SAMPLED
        elif device.type == "cuda":
            self._kept_on, self._room = device, torch.cuda.mem_get_info(device)[0] // (2 * sharers)
        else:
            self._kept_on, self._room = device, KEPT_BYTES

    def _scaling(self) -> dict[str, Tensor]:
        """Each training patient counts alike, whatever the size of their bag."""
        moments = []
        for bag in self.training:
            tokens = self.job.cache.tokens(bag.keys).flatten(0, 1)
            some = tokens[:: math.ceil(len(tokens) / _TOKENS_FOR_SCALE)].double()
            moments.append(torch.stack([some.mean(0), some.square().mean(0)]))
        mean, mean_square = torch.stack(moments).mean(0)
        variance = (mean_square - mean.square()).clamp_min(0)
        floor = 1e-4 * variance.mean() + 1e-12  # A feature that is constant here may not be so in a new patient.
        return {"centre": mean.float(), "scale": (variance + floor).rsqrt().float()}

    def _parameter_groups(self) -> list[dict[str, Any]]:
        settings, named = self.job.settings, dict(self.network.named_parameters())
        gate = [named.pop("raa.gate")] if settings.gate_learning_rate and "raa.gate" in named else []
        groups: list[dict[str, Any]] = [
            {"params": [p for p in named.values() if p.ndim > 1], "weight_decay": settings.weight_decay},
            {"params": [p for p in named.values() if p.ndim <= 1], "weight_decay": 0.0},
            {"params": gate, "weight_decay": 0.0, "lr": settings.gate_learning_rate},
        ]
        return [group for group in groups if group["params"]]

    def step(self, bag: DevelopmentBag) -> Tensor:
        """One optimiser step. The loss stays a tensor, so that a GPU is not waited for."""
        blocks, share = self._load(bag), self.job.settings.token_share
        if share < 1:
            blocks = sample(blocks, share, self._sampler)
        if self._compiled is not None:
            value = self._compiled.backpropagate(blocks, bag.truth, self.loss)
            self.optimiser.step()
            return torch.scalar_tensor(value)
        loss = self.loss(self._logits(blocks), bag.truth)
        loss.backward()
        self.optimiser.step()
        self.optimiser.zero_grad()
        return loss.detach()

    def train_epoch(self, order: np.ndarray) -> float:
        self.network.train()
        return torch.stack([self.step(self.training[index]) for index in order]).mean().item()

    @torch.no_grad()
    def validate(self) -> tuple[np.ndarray, np.ndarray]:
        """The validation patients' outputs, with the other members' blended in; and the network's losses."""
        self.network.eval()
        logits = [self._logits(self._load(bag)) for bag in self.validation]
        losses = [self.loss(row, bag.truth) for row, bag in zip(logits, self.validation, strict=True)]
        outputs = {self.job.blend.lead: self.job.outcome.outputs(torch.stack(logits).cpu().numpy())}
        outputs |= {name: partner.validation for name, partner in self.job.partners.items()}
        return self.job.blend.mix(self.job.outcome, outputs), torch.stack(losses).cpu().numpy()

    def checkpoint(self) -> bytes:
        state = {name: tensor.clone().contiguous() for name, tensor in self.network.state_dict().items()}  # Untied.
        for name, partner in self.job.partners.items():
            state |= as_partner(name, safetensors.torch.load(partner.checkpoint))
        return safetensors.torch.save(state)

    def _logits(self, blocks: Blocks) -> Tensor:
        if self._compiled is not None:
            return self._compiled(blocks)
        self.member.require_room(blocks.tokens)
        return self.network(*blocks.to(self.device).inputs)

    def _load(self, bag: DevelopmentBag) -> Blocks:
        """Read a bag from the cache, and keep it while there is room."""
        if bag in self._kept:
            return self._kept[bag]
        if self.member.takes_places:
            whole = self.job.cache.bag(bag.keys)
            blocks = Blocks(whole.tokens[None], places=whole.places).to(self._kept_on)
        else:
            blocks = self.job.cache.blocks(bag.keys, self.kernel_size).to(self._kept_on)
        if blocks.nbytes <= self._room:
            self._room -= blocks.nbytes
            self._kept[bag] = blocks
        return blocks


def train_fold(job: FoldJob, device: torch.device, sharers: int = 1) -> FoldResult | Diverged:
    """Train until validation stops improving, and keep the best epoch."""
    started, settings = time.time(), job.settings
    with repeatable(device):
        torch.manual_seed(derived_seed("weights", job.seed, job.fold))
        trainer = Trainer(job, device, sharers=sharers)
        torch.manual_seed(derived_seed("dropout", job.seed, job.fold))
        shuffler = np.random.default_rng(derived_seed("order", job.seed, job.fold))
        by_loss = settings.epoch_rule == "loss"
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(
            trainer.optimiser,
            mode="min" if by_loss else "max",
            factor=settings.lr_factor,
            patience=settings.lr_patience,
        )
        truth = np.array([bag.truth for bag in trainer.validation])
        history: list[Epoch] = []
        outputs, losses, scores = [], [], []
        for epoch in range(settings.max_epochs):
            clock = time.perf_counter()
            train_loss = trainer.train_epoch(shuffler.permutation(len(trainer.training)))
            train_seconds = time.perf_counter() - clock
            predicted, loss = trainer.validate()
            if not math.isfinite(train_loss + float(loss.sum())):
                return Diverged(f"The loss stopped being finite in epoch {epoch} of fold {job.fold}.")
            outputs.append(predicted)
            losses.append(loss)
            figures = {metric.key: metric.of(truth, predicted) for metric in job.outcome.headline_metrics}
            scores.append(0.0 if by_loss else figures[job.outcome.main_metric.key])
            history.append(
                Epoch(
                    train_loss=train_loss,
                    val_loss=float(loss.mean()),
                    val_figures=figures,
                    lr=trainer.optimiser.param_groups[0]["lr"],
                    gate=0.0 if trainer.network.raa is None else trainer.network.raa.gate.item(),
                    train_seconds=train_seconds,
                )
            )
            best = best_epoch(scores, [each.val_loss for each in history])
            if best == epoch:
                weights = trainer.checkpoint()
            elif epoch - best >= settings.patience:
                break
            scheduler.step(history[-1].val_loss if by_loss else scores[-1])
    return FoldResult(tuple(history), best, weights, np.stack(outputs), np.stack(losses), started, time.time())


@contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    """One thread, so that sums keep their order, and a random state of the fold's own."""
    random_state = torch.random.fork_rng(devices=[device] if device.type == "cuda" else [])
    with one_thread(), random_state, np.errstate(all="ignore"):  # A loss that overflows is reported as ``Diverged``.
        # Sharp attention gives gradients too small for normal floats, and those are very slow.
        torch.set_flush_denormal(True)
        try:
            yield
        finally:
            torch.set_flush_denormal(False)

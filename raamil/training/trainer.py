"""Training one fold (section 2.2.4 of the paper): a pure function of its ``FoldJob``."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from raamil.devices import one_thread
from raamil.features.cache import Blocks
from raamil.files import derived_seed
from raamil.nn.loss import balanced_weights, focal_loss
from raamil.nn.network import MILNetwork
from raamil.stats.scores import accuracy, weighted_f1
from raamil.training.compiled_step import CompiledAdamW, CompiledNetwork, can_compile
from raamil.training.jobs import DevelopmentBag, Diverged, Epoch, FoldJob, FoldResult, best_epoch


class Trainer:
    """One fold's network and optimiser, with the steps that move them."""

    def __init__(self, job: FoldJob, device: torch.device, compiled: bool = True) -> None:
        """A CPU takes the Numba step if that can run the network, and ``compiled`` allows it. All else is torch."""
        settings, cache = job.settings, job.cache
        self.job, self.device = job, device
        self.training = [bag for bag in job.bags if bag.fold != job.fold]
        self.validation = [bag for bag in job.bags if bag.fold == job.fold]
        self.class_weights = balanced_weights([bag.label for bag in self.training], job.classes)
        self.kernel_size = settings.kernel_size if settings.model == "raa" else None
        cache.prepare(job.keys, self.kernel_size)

        self.network = MILNetwork(settings, width=cache.width, classes=job.classes).to(device)
        parameters = list(self.network.parameters())
        self.optimiser = torch.optim.AdamW(
            [
                {"params": [p for p in parameters if p.ndim > 1], "weight_decay": settings.weight_decay},
                {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0.0},
            ],
            lr=settings.learning_rate,
            fused=True,
        )
        self._compiled: CompiledNetwork | None = None
        if compiled and device.type == "cpu" and can_compile(self.network):
            self._compiled, self._compiled_optimiser = CompiledNetwork(self.network), CompiledAdamW(self.optimiser)
        self._on_device: dict[DevelopmentBag, Blocks] = {}
        self._room = torch.cuda.mem_get_info(device)[0] // 2 if device.type == "cuda" else 0

    def step(self, bag: DevelopmentBag) -> Tensor:
        """One optimiser step. The loss stays a tensor, so that a GPU is not waited for."""
        if self._compiled is not None:
            value = self._compiled.backpropagate(self._load(bag), bag.label, **self._loss_terms(bag))
            self._compiled_optimiser.step()
            return torch.scalar_tensor(value)
        loss = self._loss(self._logits(bag), bag)
        loss.backward()
        self.optimiser.step()
        self.optimiser.zero_grad()
        return loss.detach()

    def train_epoch(self, order: np.ndarray) -> float:
        self.network.train()
        return torch.stack([self.step(self.training[index]) for index in order]).mean().item()

    @torch.no_grad()
    def validate(self) -> tuple[np.ndarray, np.ndarray]:
        """The validation patients' probabilities and losses."""
        self.network.eval()
        logits = [self._logits(bag) for bag in self.validation]
        losses = [self._loss(row, bag) for row, bag in zip(logits, self.validation, strict=True)]
        return torch.stack(logits).softmax(-1).cpu().numpy(), torch.stack(losses).cpu().numpy()

    def _logits(self, bag: DevelopmentBag) -> Tensor:
        blocks = self._on_device.get(bag) or self._load(bag)
        if self._compiled is None:
            return self.network(blocks.tokens.float(), blocks.distances, blocks.index)
        return self._compiled(blocks)

    def _load(self, bag: DevelopmentBag) -> Blocks:
        """Read a bag from the cache. On CUDA it stays on the device, while half the memory lasts."""
        blocks = self.job.cache.blocks(bag.keys, self.kernel_size).to(self.device)
        if blocks.nbytes <= self._room:
            self._room -= blocks.nbytes
            self._on_device[bag] = blocks
        return blocks

    def _loss(self, logits: Tensor, bag: DevelopmentBag) -> Tensor:
        return focal_loss(logits, bag.label, **self._loss_terms(bag))

    def _loss_terms(self, bag: DevelopmentBag) -> dict[str, float]:
        settings, weight = self.job.settings, self.class_weights[bag.label]
        return {"weight": weight, "gamma": settings.focal_gamma, "smoothing": settings.label_smoothing}


def train_fold(job: FoldJob, device: torch.device) -> FoldResult | Diverged:
    """Train until the validation weighted F1 stops improving, and keep the best epoch."""
    started, settings = time.time(), job.settings
    with repeatable(device):
        torch.manual_seed(derived_seed("weights", job.seed, job.fold))
        trainer = Trainer(job, device)
        torch.manual_seed(derived_seed("dropout", job.seed, job.fold))
        shuffler = np.random.default_rng(derived_seed("order", job.seed, job.fold))
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(
            trainer.optimiser, mode="max", factor=settings.lr_factor, patience=settings.lr_patience
        )
        truth = np.array([bag.label for bag in trainer.validation])
        history: list[Epoch] = []
        probabilities, losses = [], []
        for epoch in range(settings.max_epochs):
            clock = time.perf_counter()
            train_loss = trainer.train_epoch(shuffler.permutation(len(trainer.training)))
            train_seconds = time.perf_counter() - clock
            predicted, loss = trainer.validate()
            if not math.isfinite(train_loss + float(loss.sum())):
                return Diverged(f"The loss stopped being finite in epoch {epoch} of fold {job.fold}.")
            probabilities.append(predicted)
            losses.append(loss)
            history.append(
                Epoch(
                    train_loss=train_loss,
                    val_loss=float(loss.mean()),
                    val_accuracy=float(accuracy(truth, predicted.argmax(-1))),
                    val_weighted_f1=float(weighted_f1(truth, predicted.argmax(-1))),
                    lr=trainer.optimiser.param_groups[0]["lr"],
                    gate=0.0 if trainer.network.raa is None else trainer.network.raa.gate.item(),
                    train_seconds=train_seconds,
                )
            )
            best = best_epoch([e.val_weighted_f1 for e in history], [e.val_loss for e in history])
            if best == epoch:
                weights = safetensors.torch.save(trainer.network.state_dict())
            elif epoch - best >= settings.patience:
                break
            scheduler.step(history[-1].val_weighted_f1)
    return FoldResult(tuple(history), best, weights, np.stack(probabilities), np.stack(losses), started, time.time())


@contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    """One thread, so that sums keep their order, and a random state of the fold's own."""
    own_state = torch.random.fork_rng(devices=[device] if device.type == "cuda" else [])
    with one_thread(), own_state, np.errstate(all="ignore"):  # A loss that overflows is reported as ``Diverged``.
        # Sharp attention gives gradients too small for normal floats, and those are very slow.
        torch.set_flush_denormal(True)
        try:
            yield
        finally:
            torch.set_flush_denormal(False)

"""torchmil's models, trained on a study's own tokens and folds. They are binary, so each gets an output a class."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchmil.models import ABMIL, CLAM_SB

from raamil.cohort.patients import FOLDS
from raamil.training.trainer import repeatable

RIVALS = {"ABMIL": ABMIL, "CLAM-SB": CLAM_SB}
LEARNING_RATE, MOST_EPOCHS, PATIENCE = 2e-4, 30, 4
INSTANCE_WEIGHT = 0.3
"""CLAM's published share of the loss."""


class _InstanceLoss(nn.Module):
    """Cross-entropy, one of CLAM's two. torchmil's SVM loss fails on mismatched shapes once a margin is large."""

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(logits, targets.flatten().long())


def rival_probabilities(
    name: str, bags: Sequence[Tensor], truth: np.ndarray, folds: np.ndarray, unseen: Sequence[Tensor]
) -> np.ndarray:
    """The mean of five fold models on the ``unseen`` bags. Tokens are standardised, and the epoch is kept by loss."""
    by_fold = []
    for fold in range(FOLDS):
        training = torch.cat([bag for bag, number in zip(bags, folds, strict=True) if number != fold]).float()
        centre, spread = training.mean(0), training.std(0) + 1e-6
        scaled = [((bag.float() - centre) / spread)[None] for bag in (*bags, *unseen)]
        with repeatable(torch.device("cpu")):
            torch.manual_seed(fold)
            model = _trained(name, scaled[: len(bags)], torch.from_numpy(truth), folds == fold)
            with torch.no_grad():
                by_fold.append(torch.cat([model(bag) for bag in scaled[len(bags) :]]).softmax(-1).numpy())
    return np.mean(by_fold, axis=0, dtype=float)


def _trained(name: str, bags: Sequence[Tensor], truth: Tensor, validates: np.ndarray) -> nn.Module:
    width, counts = bags[0].shape[-1], truth[~validates].bincount()
    model = RIVALS[name](in_shape=(width,), gated=name == "ABMIL")
    model.classifier = nn.Linear(width, len(counts))
    if isinstance(model, CLAM_SB):
        model.inst_classifiers = nn.ModuleList(nn.Linear(width, 2) for _ in counts)
        model.inst_loss_fn = _InstanceLoss()
    weights = counts.sum() / counts / len(counts)
    optimiser = torch.optim.AdamW(model.parameters(), LEARNING_RATE, fused=True)
    shuffler, losses = np.random.default_rng(0), []
    for epoch in range(MOST_EPOCHS):
        for index in shuffler.permutation(np.flatnonzero(~validates)).tolist():
            (weights[truth[index]] * _loss(model, bags[index], truth[index])).backward()
            optimiser.step()
            optimiser.zero_grad()
        with torch.no_grad():
            logits = torch.cat([model(bags[index]) for index in np.flatnonzero(validates).tolist()])
        losses.append(functional.cross_entropy(logits, truth[validates], weights).item())
        if np.argmin(losses) == epoch:
            best = copy.deepcopy(model)
        elif epoch - np.argmin(losses) >= PATIENCE:
            break
    return best


def _loss(model: nn.Module, bag: Tensor, label: Tensor) -> Tensor:
    logits, attention = model(bag, return_att=True)
    loss = functional.cross_entropy(logits, label[None])
    if not isinstance(model, CLAM_SB):
        return loss
    instance_losses = [
        (model.inst_eval if number == label else model.inst_eval_out)(attention[0], bag[0], classifier)[0]
        for number, classifier in enumerate(model.inst_classifiers)
    ]
    return (1 - INSTANCE_WEIGHT) * loss + INSTANCE_WEIGHT * torch.stack(instance_losses).mean()

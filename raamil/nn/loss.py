"""One bag's loss: for classes, the class-weighted focal loss with label smoothing."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class SlopeLoss:
    """For one logit, by a NumPy function that gives the loss and its slope."""

    function: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]

    def __call__(self, logits: Tensor, truth: Any) -> Tensor:
        value, slope = self.with_gradient(logits.detach().cpu().numpy(), truth)
        return value + slope.item() * (logits - logits.detach()).sum()

    def with_gradient(self, logits: np.ndarray, truth: Any) -> tuple[float, np.ndarray]:
        value, slope = self.function(logits.astype(float), np.array(truth))
        return value.item(), slope.astype(np.float32)


@dataclass(frozen=True)
class FocalLoss:
    class_weights: list[float]
    gamma: float
    smoothing: float

    def __call__(self, logits: Tensor, label: int) -> Tensor:
        return focal_loss(logits, label, weight=self.class_weights[label], gamma=self.gamma, smoothing=self.smoothing)


Loss = SlopeLoss | FocalLoss
"""Each is called with one bag's logits and its patient's truth."""


def focal_loss(logits: Tensor, label: int, *, weight: float, gamma: float, smoothing: float) -> Tensor:
    """One bag's loss: -w[y] * sum_c q[c] * (1 - p[c])^gamma * log p[c], with q the smoothed target.

    ``weight`` is w[y]. It is not divided out as in torch's weighted mean, where it would cancel in
    a step of one bag.
    """
    log_p = logits.log_softmax(-1)
    # For gamma < 1 the power's gradient is infinite at p = 1; the floor keeps it finite.
    focus = (-log_p.expm1()).clamp_min(1e-12).pow(gamma)
    classes = len(logits)
    target = torch.full_like(log_p, -weight * smoothing / classes)
    target[label].fill_(-weight * (1 - smoothing + smoothing / classes))
    return torch.dot(target, focus * log_p)


def balanced_weights(labels: list[int], classes: int) -> list[float]:
    """n / (classes * n_c), from the training patients. A class with none of them counts as having one."""
    return [len(labels) / (classes * max(labels.count(label), 1)) for label in range(classes)]

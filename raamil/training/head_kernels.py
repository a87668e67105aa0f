"""Numba loops for the small end of a training step: the classifier, the loss and AdamW.

They hold little arithmetic. As torch operations, each with its dispatch and its autograd node, they
would still take a quarter of a step.
"""

import math

import numpy as np

from raamil.training.token_kernels import Array, f32, kernel


@kernel
def dense(x: Array, weight: Array, bias: Array) -> Array:
    """weight @ x + bias."""
    out = np.empty(len(bias), f32)
    for row in range(len(bias)):
        total = f32(0)
        for c in range(len(x)):
            total += weight[row, c] * x[c]
        out[row] = total + bias[row]
    return out


@kernel
def dense_backward(x: Array, weight: Array, d_out: Array, d_weight: Array, d_bias: Array) -> Array:
    """Add to ``d_weight`` and ``d_bias``, and return the gradient of x."""
    d_x = np.zeros(len(x), f32)
    for row in range(len(d_out)):
        d = d_out[row]
        d_bias[row] += d
        for c in range(len(x)):
            d_weight[row, c] += d * x[c]
        for c in range(len(x)):
            d_x[c] += d * weight[row, c]
    return d_x


@kernel
def focal(logits: Array, label: int, weight: float, gamma: float, smoothing: float) -> tuple[float, Array]:
    """``loss.focal_loss``, and its gradient."""
    classes = len(logits)
    log_p = logits.astype(np.float64) - logits.max()
    log_p -= math.log(np.exp(log_p).sum())
    loss, d_log_p = 0.0, np.empty(classes)
    for c in range(classes):
        target = weight * (smoothing / classes + (1 - smoothing) * (c == label))
        rest = -math.expm1(log_p[c])
        focus = max(rest, 1e-12) ** gamma
        d_focus = -gamma * focus * (1 - rest) / rest if rest >= 1e-12 else 0.0
        loss -= target * focus * log_p[c]
        d_log_p[c] = -target * (focus + d_focus * log_p[c])
    return loss, (d_log_p - np.exp(log_p) * d_log_p.sum()).astype(f32)


@kernel
def adamw(
    value: Array,
    gradient: Array,
    mean: Array,
    square: Array,
    step: int,
    lr: float,
    decay: float,
    beta1: float,
    beta2: float,
    eps: float,
) -> None:
    """Step number ``step`` of ``torch.optim.AdamW``. Zeroes ``gradient``."""
    kept, size, unbias = f32(1 - lr * decay), f32(lr / (1 - beta1**step)), f32((1 - beta2**step) ** -0.5)
    for n in range(len(value)):
        g = gradient[n]
        m = f32(beta1) * mean[n] + f32(1 - beta1) * g
        v = f32(beta2) * square[n] + f32(1 - beta2) * g * g
        value[n] = kept * value[n] - size * m / (np.sqrt(v) * unbias + f32(eps))
        gradient[n], mean[n], square[n] = 0, m, v

"""Numba loops for gated attention pooling. Shapes and types are as in ``token_kernels``."""

import math

from raamil.training.token_kernels import Array, f32, kernel, quick_exp


@kernel
def pool(x: Array, hidden: Array, w_c: Array, weights: Array, pooled: Array) -> float:
    """Gated attention pooling of x (N, D). ``hidden`` (N, 2, H) turns from W_a x, W_b x into a, b.

    It returns the log of the softmax's denominator, by which the parts of a bag are weighed against each other.
    """
    tokens, width = x.shape
    for i in range(tokens):
        a, b, logit = hidden[i, 0], hidden[i, 1], f32(0)
        for h in range(len(w_c)):
            a[h] = f32(2) / (f32(1) + quick_exp(f32(-2) * a[h])) - f32(1)
        for h in range(len(w_c)):
            b[h] = f32(1) / (f32(1) + quick_exp(-b[h]))
        for h in range(len(w_c)):
            logit += w_c[h] * a[h] * b[h]
        weights[i] = logit
    top = weights.max()
    for i in range(tokens):
        weights[i] = quick_exp(weights[i] - top)
    total = 0.0
    for i in range(tokens):
        total += weights[i]
    pooled[:] = 0
    for i in range(tokens):
        weight = f32(weights[i] / total)
        weights[i] = weight
        for c in range(width):
            pooled[c] += weight * x[i, c]
    return float(top) + math.log(total)


@kernel
def pool_backward(
    x: Array, hidden: Array, w_c: Array, weights: Array, pooled: Array, d_pooled: Array, d_w_c: Array
) -> None:
    """Add to ``d_w_c``, and turn ``hidden`` from a, b into the gradients of W_a x, W_b x."""
    tokens, width = x.shape
    for i in range(tokens):
        along = f32(0)
        for c in range(width):
            along += (x[i, c] - pooled[c]) * d_pooled[c]
        d_logit = weights[i] * along
        a, b = hidden[i, 0], hidden[i, 1]
        for h in range(len(w_c)):
            tanh, sigmoid = a[h], b[h]
            d_w_c[h] += d_logit * tanh * sigmoid
            a[h] = d_logit * w_c[h] * sigmoid * (f32(1) - tanh * tanh)
            b[h] = d_logit * w_c[h] * tanh * sigmoid * (f32(1) - sigmoid)

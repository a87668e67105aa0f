"""Numba loops for the passes over a bag's tokens that lie between the matrix products of a training step.

The equations are those of ``nn/network.py``, and the tests hold both to one reference. Every array is
C-contiguous, and float32 unless it is an index or the tokens z (see ``widen``). Shapes: P blocks, T tokens
a block, N = P * T, width D, K = k * k neighbours, attention width H.
"""

from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import intrinsic

Array = np.ndarray
f32 = np.float32

# Sums may be reordered so that they vectorise. NaN and infinity keep their meaning, since that is
# how a diverging trial is noticed.
_FLAGS: Any = {"reassoc", "contract", "arcp", "nsz"}
kernel: Any = njit(cache=True, nogil=True, fastmath=_FLAGS, error_model="numpy")


@intrinsic
def _from_bits(_context: Any, bits: Any) -> Any:
    def build(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(types.float32))

    return types.float32(types.int32), build


@njit(cache=True, fastmath={"contract"}, error_model="numpy")
def quick_exp(x: Any) -> Any:
    """exp to float32 rounding, as 2^n * exp(r). The C library's own would stop a loop from vectorising."""
    x = f32(-80) if x < f32(-80) else x
    x = f32(40) if x > f32(40) else x  # Callers multiply two of these, which must not overflow.
    n = np.floor(x * f32(1.4426950408889634) + f32(0.5))
    r = x - n * f32(0.693145751953125) - n * f32(1.4286068203094173e-06)  # ln 2, in two parts.
    series = f32(1 / 120) + r * (f32(1 / 720) + r * f32(1 / 5040))
    series = f32(1 / 2) + r * (f32(1 / 6) + r * (f32(1 / 24) + r * series))
    return (f32(1) + r * (f32(1) + r * series)) * _from_bits(np.int32((np.int32(n) + 127) << 23))  # type: ignore[call-arg]


@kernel
def widen(halves: Array, out: Array) -> None:
    """Finite float16 values to float32, exactly. Numba has no float16, so they come as their int16 bits."""
    source, target = halves.reshape(-1), out.reshape(-1)
    for n in range(len(source)):
        size = np.int32(source[n] & 0x7FFF)
        normal: Any = _from_bits(np.int32((size << 13) + (112 << 23)))  # type: ignore[call-arg]
        value = f32(size) * f32(2**-24) if size < 1024 else normal
        target[n] = -value if source[n] < 0 else value


@kernel
def load(halves: Array, scaling: Array, out: Array) -> None:
    """``widen`` into ``out`` (T, D), and standardise. ``scaling`` has a row of centres and one of scales, or none."""
    widen(halves, out)
    if len(scaling):
        centre, scale = scaling[0], scaling[1]
        for i in range(len(out)):
            for c in range(len(centre)):
                out[i, c] = (out[i, c] - centre[c]) * scale[c]


@kernel
def list_visits(index: Array) -> tuple[Array, Array, Array]:
    """From the neighbours' index (T, K): ``on_grid`` for ``affinities``, and ``refine``'s ``visits`` and ``counts``."""
    tokens, area = index.shape
    on_grid = np.zeros((tokens, area), f32)
    visits = np.empty((tokens, area + 3, 2), np.int32)
    counts = np.zeros(tokens, np.int64)
    for i in range(tokens):
        count = 0
        for column in range(area):
            if index[i, column] >= 0:
                on_grid[i, column] = 1
                visits[i, count, 0], visits[i, count, 1] = column, index[i, column]
                count += 1
        for padding in range(count, count + 3):
            visits[i, padding, 0], visits[i, padding, 1] = -1, i
        counts[i] = count
    return on_grid, visits, counts


@kernel
def affinities(d: Array, on_grid: Array, w_in: Array, b_in: Array, w_out: Array, alpha: Array) -> None:
    """alpha (P, T, K) = softmax of f(d) over the neighbours where ``on_grid`` (T, K) is 1."""
    images, tokens, area = d.shape
    present = on_grid.reshape(-1)
    for p in range(images):
        distance, flat, rows = d[p].reshape(-1), alpha[p].reshape(-1), alpha[p]
        for n in range(len(flat)):
            flat[n] = (present[n] - f32(1)) * f32(1e30)
        for h in range(len(w_in)):
            slope, shift, scale = w_in[h], b_in[h], w_out[h]
            for n in range(len(flat)):
                hidden = slope * distance[n] + shift
                flat[n] += scale * (f32(0) if hidden < 0 else hidden)
        for i in range(tokens):
            top = rows[i, 0]
            for j in range(1, area):
                top = max(top, rows[i, j])
            for j in range(area):
                rows[i, j] -= top
        for n in range(len(flat)):
            flat[n] = quick_exp(flat[n]) * present[n]
        for i in range(tokens):
            total = f32(0)
            for j in range(area):
                total += rows[i, j]
            for j in range(area):
                rows[i, j] /= total


@kernel
def affinities_backward(
    d: Array,
    alpha: Array,
    d_alpha: Array,
    w_in: Array,
    b_in: Array,
    w_out: Array,
    d_w_in: Array,
    d_b_in: Array,
    d_w_out: Array,
) -> None:
    """Add to the gradients of w_in, b_in and w_out. Overwrites ``d_alpha``."""
    images, tokens, area = d.shape
    for p in range(images):
        for i in range(tokens):
            mean = f32(0)
            for j in range(area):
                mean += alpha[p, i, j] * d_alpha[p, i, j]
            for j in range(area):
                d_alpha[p, i, j] = alpha[p, i, j] * (d_alpha[p, i, j] - mean)
        distance, d_affinity = d[p].reshape(-1), d_alpha[p].reshape(-1)
        for h in range(len(w_in)):
            slope, shift = w_in[h], b_in[h]
            plain, weighted = f32(0), f32(0)
            for n in range(len(distance)):
                passed = d_affinity[n] * f32(slope * distance[n] + shift > 0)
                plain += passed
                weighted += passed * distance[n]
            d_w_in[h] += w_out[h] * weighted
            d_b_in[h] += w_out[h] * plain
            d_w_out[h] += slope * weighted + shift * plain


@kernel
def refine(
    z: Array,
    scaling: Array,
    image: Array,
    alpha: Array,
    visits: Array,
    counts: Array,
    gain: Array,
    bias: Array,
    gate: Any,
    eps: Any,
    normed: Array,
    inverse_sd: Array,
    out: Array,
) -> None:
    """out (P, T, D) = z + gate * (LN(sum_j alpha_ij z_j) - z), keeping what the backward pass needs.

    z is as ``load`` takes it, and ``image`` is room for one block of it. ``visits[i, :counts[i]]``
    lists token i's neighbours as (column of alpha, token), padded to a multiple of four with column -1.
    """
    images, tokens, width = normed.shape
    mixed = np.empty(width, f32)
    for p in range(images):
        load(z[p], scaling, image)
        for i in range(tokens):
            mixed[:] = 0
            for v in range(0, counts[i], 4):
                c0, c1, c2, c3 = (visits[i, v, 0], visits[i, v + 1, 0], visits[i, v + 2, 0], visits[i, v + 3, 0])
                a0 = alpha[p, i, c0]
                a1 = alpha[p, i, c1] if c1 >= 0 else f32(0)
                a2 = alpha[p, i, c2] if c2 >= 0 else f32(0)
                a3 = alpha[p, i, c3] if c3 >= 0 else f32(0)
                j0, j1, j2, j3 = (visits[i, v, 1], visits[i, v + 1, 1], visits[i, v + 2, 1], visits[i, v + 3, 1])
                for c in range(width):
                    mixed[c] += a0 * image[j0, c] + a1 * image[j1, c] + a2 * image[j2, c] + a3 * image[j3, c]
            mean, variance = f32(0), f32(0)
            for c in range(width):
                mean += mixed[c]
            mean /= f32(width)
            for c in range(width):
                variance += (mixed[c] - mean) * (mixed[c] - mean)
            scale = f32(1) / np.sqrt(variance / f32(width) + eps)
            inverse_sd[p, i] = scale
            for c in range(width):
                unit = (mixed[c] - mean) * scale
                normed[p, i, c] = unit
                out[p, i, c] = image[i, c] + gate * (unit * gain[c] + bias[c] - image[i, c])


@kernel
def refine_backward(
    z: Array,
    scaling: Array,
    image: Array,
    normed: Array,
    inverse_sd: Array,
    d_out: Array,
    weights: Array,
    d_pooled: Array,
    visits: Array,
    counts: Array,
    gain: Array,
    gate: Any,
    d_alpha: Array,
    sums: Array,
) -> None:
    """Fill ``d_alpha``, and add the token sums of g * normed, g and g * z to the rows of ``sums``.

    g is a refined token's whole gradient: ``d_out`` through the attention logit, and
    ``weights * d_pooled`` through the pooled sum.
    """
    images, tokens, width = normed.shape
    d_mixed = np.empty(width, f32)
    by_normed, by_one, by_z = sums[0], sums[1], sums[2]
    for p in range(images):
        if images > 1:  # Else ``refine`` has left it there.
            load(z[p], scaling, image)
        for i in range(tokens):
            weight, unit = weights[p, i], normed[p, i]
            for c in range(width):
                d_mixed[c] = d_out[p, i, c] + weight * d_pooled[c]
            for c in range(width):
                by_normed[c] += d_mixed[c] * unit[c]
                by_one[c] += d_mixed[c]
                by_z[c] += d_mixed[c] * image[i, c]
            mean, along = f32(0), f32(0)
            for c in range(width):
                mean += d_mixed[c] * gain[c]
                along += d_mixed[c] * gain[c] * unit[c]
            mean, along, scale = mean / f32(width), along / f32(width), gate * inverse_sd[p, i]
            for c in range(width):
                d_mixed[c] = scale * (d_mixed[c] * gain[c] - mean - unit[c] * along)
            for v in range(0, counts[i], 4):
                j0, j1, j2, j3 = (visits[i, v, 1], visits[i, v + 1, 1], visits[i, v + 2, 1], visits[i, v + 3, 1])
                s0, s1, s2, s3 = f32(0), f32(0), f32(0), f32(0)
                for c in range(width):
                    s0 += d_mixed[c] * image[j0, c]
                    s1 += d_mixed[c] * image[j1, c]
                    s2 += d_mixed[c] * image[j2, c]
                    s3 += d_mixed[c] * image[j3, c]
                for step, total in enumerate((s0, s1, s2, s3)):
                    if visits[i, v + step, 0] >= 0:
                        d_alpha[p, i, visits[i, v + step, 0]] = total


@kernel
def norm_gradients(
    sums: Array, gain: Array, bias: Array, gate: Any, d_gain: Array, d_bias: Array, d_gate: Array
) -> None:
    """Add to the gradients of LayerNorm's terms and of the gate, from ``refine_backward``'s sums."""
    by_normed, by_one, by_z = sums[0], sums[1], sums[2]
    total = f32(0)
    for c in range(len(gain)):
        d_gain[c] += gate * by_normed[c]
        d_bias[c] += gate * by_one[c]
        total += gain[c] * by_normed[c] + bias[c] * by_one[c] - by_z[c]
    d_gate[0] += total

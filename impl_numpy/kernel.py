"""The model's sums as one fused, compiled pass: the same mathematics as model.py, for speed.

Rows are taken in blocks that fit the cache. One loop takes a block's logits while it adds the
block before it to the gradient, so the data is read from memory once and the arithmetic hides
behind that read. Each row costs one exponential, in a loop that vectorises, and a whole block
shares one logarithm.

Fast-math is limited to reordering sums and fusing multiply-adds, which every budget allows for.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import overload

from impl_numpy.instructions import FAST_MATH, add_scaled, dot, prefetch
from lockstep_spec import Array

ANY_ORDER = set(FAST_MATH)
BLOCK_BYTES = 8 << 10  # two blocks stay in the first-level cache
PREFETCH_BYTES = 4096  # one page ahead, where the processor's own prefetching stops
MOST_BLOCK_ROWS = 256  # factors of at most 2 each, whose product must stay finite in float64
NARROW_BYTES = 48  # of a row. A longer one makes a loop over it worth its overhead.
TOTALS_AT_ONCE = 8  # so that no addition waits for the one before it. A power of two.
TOTALS_APART = 16  # numbers, which is whole vectors and more than a narrow row


def exp_of_minus(a: float) -> float:
    """exp(−a) for a ≥ 0, to about the last place. The C library's would not vectorise."""
    raise NotImplementedError("only callable from compiled code")


@overload(exp_of_minus, jit_options={"fastmath": {"contract"}})
def _exp_of_minus(a: Any) -> Callable[[Any], Any]:
    single = a == types.float32
    real: Any = np.float32 if single else np.float64
    whole: Any = np.int32 if single else np.int64
    bits, degree = (23, 7) if single else (52, 13)
    largest = real(-math.log(np.finfo(real).tiny) - 1)
    inverse_ln2, ln2_high, ln2_low = map(
        real, (1 / math.log(2), 0.693359375, -2.121944400546905827679e-4)
    )
    taylor = tuple(real(1 / math.factorial(power)) for power in range(degree, -1, -1))
    shift = real(1.5 * 2**bits)  # adding this leaves a whole number in the lowest bits

    def implementation(a: Any) -> Any:
        # −a = k·ln 2 + r with |r| ≤ ln 2 / 2. Then exp(r) is a short series, and 2ᵏ an exponent.
        x = -a if a < largest else -largest
        shifted = x * inverse_ln2 + shift
        k = shifted - shift
        r = (x - k * ln2_high) - k * ln2_low
        series = real(0)
        for coefficient in taylor:
            series = series * r + coefficient
        return whole(real(series).view(whole) + (real(shifted).view(whole) << bits)).view(real)

    return implementation


@njit(fastmath=ANY_ORDER, error_model="numpy")
def cross_entropy(z: Array, labels: Array, slopes: Array) -> float:
    """The summed loss. Each row's slope goes to `slopes`, and `z` is used up."""
    zero, one = z.dtype.type(0), z.dtype.type(1)
    linear, product = zero, 1.0
    for i in range(len(labels)):
        e = exp_of_minus(abs(z[i]))
        slopes[i] = (one if z[i] >= 0 else e) / (one + e) - labels[i]
        linear += ((one if z[i] >= 0 else zero) - labels[i]) * z[i]
        z[i] = one + e
    for i in range(len(labels)):  # in float64, which in the loop above would halve its vectors
        product *= z[i]  # Σ log(1 + e) is the logarithm of this product
    return linear + math.log(product)


@njit(fastmath=ANY_ORDER, error_model="numpy")
def squared(z: Array, labels: Array, slopes: Array) -> float:
    one, total = z.dtype.type(1), z.dtype.type(0)
    for i in range(len(labels)):
        e = exp_of_minus(abs(z[i]))
        p = (e if z[i] < 0 else one + (z[i] - z[i])) / (one + e)  # z − z passes a NaN on
        slopes[i] = (p - labels[i]) * (p + p) * (one - p)
        total += (p - labels[i]) * (p - labels[i])
    return total


@njit(fastmath=ANY_ORDER, inline="always")
def sweep(
    ahead: Array,
    behind: Array,
    rows: int,
    weights: Array,
    bias: Any,
    z: Array,
    slopes: Array,
    gradient: Array,
) -> None:
    """The logits of some rows `ahead`, and the gradient of as many `behind`, four at a time."""
    d = len(weights)
    row_bytes = d * weights.itemsize
    for i in range(0, rows, 4):
        if row_bytes <= PREFETCH_BYTES:  # the processor foresees longer rows by itself
            for offset in range(i * row_bytes, (i + 4) * row_bytes, 64):
                prefetch(np.intp(ahead.ctypes.data) + PREFETCH_BYTES + offset)
        a0, a1, a2, a3 = (
            ahead[i * d :],
            ahead[(i + 1) * d :],
            ahead[(i + 2) * d :],
            ahead[(i + 3) * d :],
        )
        b0, b1, b2, b3 = (
            behind[i * d :],
            behind[(i + 1) * d :],
            behind[(i + 2) * d :],
            behind[(i + 3) * d :],
        )
        s0, s1, s2, s3 = slopes[i], slopes[i + 1], slopes[i + 2], slopes[i + 3]
        z0 = z1 = z2 = z3 = bias
        for j in range(d):
            z0 += a0[j] * weights[j]
            z1 += a1[j] * weights[j]
            z2 += a2[j] * weights[j]
            z3 += a3[j] * weights[j]
            gradient[j] += s0 * b0[j] + s1 * b1[j] + s2 * b2[j] + s3 * b3[j]
        z[i], z[i + 1], z[i + 2], z[i + 3] = z0, z1, z2, z3


@njit(fastmath=ANY_ORDER, nogil=True, error_model="numpy")
def sums(features: Array, labels: Array, weights: Array, bias: Any, is_squared: bool) -> Array:
    """The summed loss, then the summed gradient for the weights and the bias, in one array."""
    n, d = features.shape
    block = min(MOST_BLOCK_ROWS, max(4, BLOCK_BYTES // (4 * d * features.itemsize) * 4))
    z, slopes = np.zeros(block, labels.dtype), np.zeros(block, labels.dtype)
    gradient, flat = np.zeros(d, labels.dtype), features.reshape(-1)
    loss = bias_gradient = 0.0
    behind = flat  # at first with slopes of zero
    pending = 0  # the rows of `behind` whose gradient is still to be added
    for first in range(0, n + block, block):  # one more round adds the last block's gradient
        rows, ahead = max(0, min(block, n - first)), flat[first * d :]
        together = rows // 4 * 4
        sweep(ahead, behind, together, weights, bias, z, slopes, gradient)
        for i in range(together, rows):
            row, logit = ahead[i * d :], bias
            for j in range(d):
                logit += row[j] * weights[j]
            z[i] = logit
        for i in range(together, pending):
            row = behind[i * d :]
            for j in range(d):
                gradient[j] += slopes[i] * row[j]
        own = labels[first : first + rows]
        loss += squared(z, own, slopes) if is_squared else cross_entropy(z, own, slopes)
        for i in range(rows):
            bias_gradient += slopes[i]
        behind, pending = ahead, rows
    totals = np.empty(d + 2, labels.dtype)
    totals[0], totals[-1] = loss, bias_gradient
    for j in range(d):
        totals[1 + j] = gradient[j]
    return totals


@njit(fastmath=ANY_ORDER, nogil=True, error_model="numpy")
def narrow_sums(features: Array, labels: Array, weights: Any, bias: Any, is_squared: bool) -> Array:
    """The same for short rows, each of which is one vector. `weights` is a tuple."""
    d, flat = len(weights), features.reshape(-1)
    z, slopes = np.zeros(MOST_BLOCK_ROWS, labels.dtype), np.zeros(MOST_BLOCK_ROWS, labels.dtype)
    gradients = np.zeros(TOTALS_AT_ONCE * TOTALS_APART, labels.dtype)
    totals = np.zeros(d + 2)
    for first in range(0, len(labels), MOST_BLOCK_ROWS):
        own = labels[first : first + MOST_BLOCK_ROWS]
        for i in range(len(own)):
            z[i] = dot(flat, (first + i) * d, weights) + bias
        totals[0] += squared(z, own, slopes) if is_squared else cross_entropy(z, own, slopes)
        next_block = np.intp(flat.ctypes.data) + (first + len(own)) * d * flat.itemsize
        for i in range(len(own)):
            prefetch(next_block + i * d * flat.itemsize)
            at = (i & (TOTALS_AT_ONCE - 1)) * TOTALS_APART
            add_scaled(gradients, at, slopes[i], flat, (first + i) * d, weights)
        bias_gradient = z.dtype.type(0)
        for i in range(len(own)):
            bias_gradient += slopes[i]
        totals[-1] += bias_gradient
    for copy in range(TOTALS_AT_ONCE):
        for j in range(d):
            totals[1 + j] += gradients[copy * TOTALS_APART + j]
    return totals.astype(labels.dtype)


with suppress(RuntimeError):  # with no folder to write to, it is compiled for each run
    sums.enable_caching()
    narrow_sums.enable_caching()

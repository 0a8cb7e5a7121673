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

from impl_numpy.instructions import (
    FAST_MATH,
    VECTOR_BYTES,
    add_product,
    load,
    prefetch,
    store,
    sums_of,
)
from lockstep_spec import Array

ANY_ORDER = set(FAST_MATH)
BLOCK_BYTES = 8 << 10  # two blocks stay in the first-level cache
PREFETCH_BYTES = 4096  # one page ahead, where the processor's own prefetching stops
MOST_BLOCK_ROWS = 256  # factors of at most 2 each, whose product must stay finite in float64
LINE_BYTES = 64  # of the cache
MOST_LANES = VECTOR_BYTES // 4  # numbers in a vector, as for float32

Four = tuple[Any, Any, Any, Any]
"""Rows are taken four at a time, so that no addition waits for the one before it."""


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


@njit(inline="always")
def four_rows(features: Array, first: int) -> Four:
    """The index at which each begins. The last row stands in for any beyond it."""
    n, d = features.shape
    at, last = first * d, (n - 1) * d
    return min(at, last), min(at + d, last), min(at + 2 * d, last), min(at + 3 * d, last)


@njit(inline="always")
def add_to_logits(features: Array, rows: Four, j: int, count: int, weights: Array, z: Four) -> Four:
    """One vector of columns, from column j. Each row's logit is still spread over a vector."""
    w: Any = load(weights, j, count)
    return (
        add_product(z[0], load(features, rows[0] + j, count), w),
        add_product(z[1], load(features, rows[1] + j, count), w),
        add_product(z[2], load(features, rows[2] + j, count), w),
        add_product(z[3], load(features, rows[3] + j, count), w),
    )


@njit(inline="always")
def add_to_gradient(
    features: Array, rows: Four, j: int, count: int, slopes: Four, gradient: Array
) -> None:
    g: Any = load(gradient, j, MOST_LANES)
    g = add_product(g, load(features, rows[0] + j, count), slopes[0])
    g = add_product(g, load(features, rows[1] + j, count), slopes[1])
    g = add_product(g, load(features, rows[2] + j, count), slopes[2])
    g = add_product(g, load(features, rows[3] + j, count), slopes[3])
    store(gradient, j, g)


@njit(fastmath=ANY_ORDER, inline="always")
def sweep(
    features: Array,
    ahead: int,
    behind: int,
    weights: Array,
    z: Array,
    slopes: Array,
    gradient: Array,
) -> None:
    """X·w for the block from row `ahead`, and the gradient of that from row `behind`."""
    n, d = features.shape
    lanes, row_bytes = VECTOR_BYTES // features.itemsize, d * features.itemsize
    fetched = ahead * row_bytes
    for i in range(0, min(len(z), n - behind), 4):
        # The processor foresees longer rows by itself.
        while row_bytes <= PREFETCH_BYTES and fetched < (ahead + i + 4) * row_bytes:
            prefetch(np.intp(features.ctypes.data) + PREFETCH_BYTES + fetched)
            fetched += LINE_BYTES
        new, old = four_rows(features, ahead + i), four_rows(features, behind + i)
        s = slopes[i], slopes[i + 1], slopes[i + 2], slopes[i + 3]
        zeros: Any = load(weights, 0, 0)
        logits, j = (zeros, zeros, zeros, zeros), 0
        while j + lanes <= d:
            add_to_gradient(features, old, j, MOST_LANES, s, gradient)
            logits = add_to_logits(features, new, j, MOST_LANES, weights, logits)
            j += lanes
        if j < d:  # apart from the loop, since a load of less than a vector is slower
            add_to_gradient(features, old, j, d - j, s, gradient)
            logits = add_to_logits(features, new, j, d - j, weights, logits)
        store(z, i, sums_of(logits))


@njit(fastmath=ANY_ORDER, nogil=True, error_model="numpy")
def sums(features: Array, labels: Array, weights: Array, bias: Any, is_squared: bool) -> Array:
    """The summed loss, then the summed gradient for the weights and the bias, in one array."""
    n, d = features.shape
    fitting = max(4, BLOCK_BYTES // (d * features.itemsize))
    block = min(MOST_BLOCK_ROWS, fitting, n + 4) // 4 * 4
    # One allocation, in whole vectors. Each part has room for one more to be stored at its end.
    each = (block // MOST_LANES + 2) * MOST_LANES
    room = np.zeros(2 * each + d + 1 + MOST_LANES, labels.dtype)
    z, slopes, gradient = room[:block], room[each : each + block], room[2 * each :]
    loss = bias_gradient = 0.0
    for first in range(0, n + block, block):  # one more round adds the last block's gradient
        sweep(features, first, max(0, first - block), weights, z, slopes, gradient)
        if first < n:
            own = labels[first : first + block]
            for i in range(block):
                z[i], slopes[i] = z[i] + bias, 0
            loss += squared(z, own, slopes) if is_squared else cross_entropy(z, own, slopes)
            for i in range(block):
                bias_gradient += slopes[i]
    totals = room[2 * each - 1 : 2 * each + d + 1]  # the gradient, and a number on each side
    totals[0], totals[-1] = loss, bias_gradient
    return totals


with suppress(RuntimeError):  # with no folder to write to, it is compiled for each run
    sums.enable_caching()

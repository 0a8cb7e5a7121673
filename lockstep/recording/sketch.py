"""A few numbers that stand for a large tensor, so that no step of a large model need be kept.

Elements are dealt into buckets and summed with random signs. That is linear, every element
counts, and the length of a difference is preserved to about 1/√(2·BUCKETS), or 9%.
"""

from functools import cache

import numpy as np

from lockstep_spec import Array

BUCKETS = 61  # prime, so that a tensor's rows and columns spread over all buckets


def width(size: int) -> int:
    return min(size, BUCKETS)


def sketch(tensor: Array) -> Array:
    """In float64. Small tensors are kept whole."""
    values = tensor.reshape(-1)
    if len(values) <= BUCKETS:
        return values.astype(float)
    whole, own_signs = len(values) - len(values) % BUCKETS, signs(len(values))
    rows = (own[:whole].reshape(-1, BUCKETS) for own in (values, own_signs))
    buckets = np.einsum("ij,ij->j", *rows, dtype=float)
    buckets[: len(values) - whole] += values[whole:] * own_signs[whole:]
    return buckets


def signs(size: int, seed: int = 0) -> Array:
    """±1 at random, and the same in every process and release."""
    return _signs(8 << (size // 8).bit_length(), seed)[:size]


@cache
def _signs(size: int, seed: int) -> Array:
    bits = np.unpackbits(np.frombuffer(np.random.RandomState(seed).bytes(size // 8), np.uint8))
    return bits.astype(np.int8) * np.int8(2) - np.int8(1)

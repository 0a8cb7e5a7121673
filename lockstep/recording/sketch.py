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
    """Small tensors are kept whole."""
    values = tensor.reshape(-1)
    if len(values) <= BUCKETS:
        return values
    whole = len(values) - len(values) % BUCKETS
    signed = values * signs(len(values))
    buckets = signed[:whole].reshape(-1, BUCKETS).sum(axis=0, dtype=np.float64)
    buckets[: len(values) - whole] += signed[whole:]
    return buckets


def signs(size: int, seed: int = 0) -> Array:
    """±1 at random, and the same in every process and release."""
    return _signs(8 << (size // 8).bit_length(), seed)[:size]


@cache
def _signs(size: int, seed: int) -> Array:
    bits = np.unpackbits(np.frombuffer(np.random.RandomState(seed).bytes(size // 8), np.uint8))
    return bits.astype(np.int8) * np.int8(2) - np.int8(1)

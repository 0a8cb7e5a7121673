"""The least time that an epoch can take: that of reading its data once."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from lockstep_spec import Array

REPEATS = 5  # the quickest of so many is little disturbed by other work


def seconds_to_read(features: Array) -> float:
    """The faster of two passes on all cores: a matrix-vector product, and a plain maximum."""
    ones, threads = np.ones(features.shape[1], features.dtype), os.cpu_count() or 1

    def timed(work: Callable[[], object]) -> float:
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    with ThreadPoolExecutor(threads) as pool:
        parts = np.array_split(features.reshape(-1), min(threads, features.size))
        passes = lambda: list(pool.map(np.max, parts)), lambda: features @ ones
        return min(timed(work) for work in passes for _ in range(REPEATS))

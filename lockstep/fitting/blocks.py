"""Work on a tall table in blocks of rows that stay in the cache, on all cores."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, reduce
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from lockstep_spec import shards

BLOCK_VALUES = 1 << 18
BLOCK_ROWS = 512, 1 << 14  # the least for a matrix product's full speed, and the most
SHARES = 16
"""Blocks are added up within so many shares, so that the bits do not depend on the cores."""

Join = Callable[[Any, Any], Any]


def total_of(work: Callable[[slice], Any], n_rows: int, width: int, join: Join = np.add) -> Any:
    """What `work` gives for each block of rows that have so many numbers, joined into one."""
    size = int(np.clip(BLOCK_VALUES // max(1, width), *BLOCK_ROWS))
    if n_rows <= size:
        return work(slice(0, n_rows))
    errors = np.geterr()

    def total_in(share: slice) -> Any:
        firsts = range(share.start, share.stop, size)
        with np.errstate(**errors):
            return reduce(join, (work(slice(at, min(at + size, share.stop))) for at in firsts))

    shares = shards.split(n_rows, min(SHARES, n_rows // size))
    # On blocks this small, BLAS's own threads would only wait for each other.
    with _libraries().limit(limits=1), ThreadPoolExecutor(os.cpu_count()) as pool:
        return reduce(join, pool.map(total_in, shares))


@cache
def _libraries() -> Any:
    return ThreadpoolController().select(user_api="blas")

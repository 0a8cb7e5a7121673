"""Compiled mode: the fused kernel, on all cores.

A batch is cut into pieces by its size alone, and their sums are added in order. So a run gives
the same bits every time, whatever the number of threads.
"""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np

from impl_numpy import kernel, model
from lockstep_spec import Array, Rows, count, shards

LEAST_PIECE_BYTES = 1 << 19  # less work than this is not worth handing to a thread

_threads = ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


def bind(features: Array, labels: Array, loss: str) -> Callable[[Rows, Array, Array], model.Sums]:
    features, labels = read_only(features), read_only(labels)

    def sum_rows(rows: Rows, weights: Array, bias: Array) -> model.Sums:
        def sum_piece(piece: slice) -> Array:
            if isinstance(rows, slice):
                own = features[rows][piece], labels[rows][piece]
            else:
                own = (
                    read_only(features.take(rows[piece], axis=0)),
                    read_only(labels[rows[piece]]),
                )
            return kernel.sums(*own, weights, bias[()], loss == "squared")

        # Pieces grow in number and in size alike: enough for the cores, but little overhead.
        doublings = int(
            math.log2(1 + count(rows) * features[:1].nbytes / LEAST_PIECE_BYTES) / 2 + 0.25
        )
        if doublings:
            totals = np.sum(
                list(_threads.map(sum_piece, shards.split(count(rows), 2**doublings))), axis=0
            )
        else:
            totals = sum_piece(slice(None))
        return totals[0], totals[1:-1], totals[-1]

    return sum_rows


def read_only(values: Array) -> Array:
    """Numba compiles once for each kind of array, so all are made the same kind."""
    view = np.ascontiguousarray(values).view()
    view.flags.writeable = False
    return view

"""Compiled mode: the model's own `sums`, compiled by XLA.

On a CPU each thread runs one compiled loop over cache-sized blocks of its share of the rows, so a
block is used for the gradient while it is still in cache. A GPU takes the batch whole.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import tensorflow as tf
from tensorflow import Tensor

from impl_tf import model
from lockstep_spec import Rows, count, shards

BLOCK_BYTES = 256 << 10  # a block is read twice, so it should stay in the second-level cache
THREADS = tf.config.threading.get_intra_op_parallelism_threads() or os.cpu_count() or 1

_threads = ThreadPoolExecutor(THREADS)


def bind(
    features: Tensor, labels: Tensor, loss: str
) -> Callable[[Rows, Tensor, Tensor], model.Sums]:
    block = max(16, BLOCK_BYTES // (features.shape[1] * features.dtype.size))
    on_cpu = "CPU" in features.device

    def sum_rows(rows: Rows, weights: Tensor, bias: Tensor) -> model.Sums:
        def sum_span(first: int, blocks: int, size: int) -> model.Sums:
            with tf.device(features.device):
                span = tf.constant([first, first + blocks * size], tf.int64)
                return _in_blocks(features, labels, weights, bias, span, size, loss)

        if not isinstance(rows, slice):
            with tf.device(features.device):
                return _gathered(features, labels, weights, bias, tf.constant(rows), loss)
        blocks, rest = divmod(count(rows), block)
        if not on_cpu or blocks < 2 * THREADS:
            return sum_span(rows.start, 1, count(rows))
        spans = [
            (rows.start + s.start * block, count(s), block) for s in shards.split(blocks, THREADS)
        ]
        parts = _threads.map(lambda span: sum_span(*span), [*spans, (rows.stop - rest, 1, rest)])
        with tf.device(features.device):
            total, weights_gradient, bias_gradient = map(tf.add_n, zip(*parts, strict=True))
        return total, weights_gradient, bias_gradient

    return sum_rows


@tf.function(jit_compile=True, autograph=False)
def _in_blocks(
    features: Tensor,
    labels: Tensor,
    weights: Tensor,
    bias: Tensor,
    span: Tensor,
    size: int,
    loss: str,
) -> model.Sums:
    def add_block(first: Tensor, totals: model.Sums) -> tuple[Tensor, model.Sums]:
        rows = (
            tf.slice(features, [first, 0], [size, features.shape[1]]),
            tf.slice(labels, [first], [size]),
        )
        return first + size, tf.nest.map_structure(
            tf.add, totals, model.sums(*rows, weights, bias, loss)
        )

    zeros = tuple(map(tf.zeros_like, (bias, weights, bias)))
    return tf.while_loop(lambda first, totals: first < span[1], add_block, (span[0], zeros))[1]


@tf.function(jit_compile=True, autograph=False)
def _gathered(
    features: Tensor, labels: Tensor, weights: Tensor, bias: Tensor, rows: Tensor, loss: str
) -> model.Sums:
    return model.sums(tf.gather(features, rows), tf.gather(labels, rows), weights, bias, loss)

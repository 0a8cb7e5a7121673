"""Data-parallel training on tf.distribute.

On one machine the workers are replicas within this process, under MirroredStrategy, which opens
no port. Under TF_CONFIG they are processes, under MultiWorkerMirroredStrategy, and each is given
only its own rows. Replicas add up sums, never means, so shards may be unequal or empty.
"""

import json
import os
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from impl_tf import model, training
from impl_tf.device import select_device
from lockstep_spec import Array, PeerLostError, Problem, Recipe, Rows, Steps, WorkerError, shards


def train(shard: Problem, recipe: Recipe) -> Steps:
    """Train on all processes' rows. Every replica keeps its own parameters and optimizer."""
    strategy, (n_rows, sums) = _strategy(recipe), _replica_sums(shard, recipe)
    runs = []
    for device, sum_rows in zip(strategy.extended.worker_devices, sums, strict=True):
        with tf.device(device):
            runs.append(training.descend(sum_rows, n_rows, shard.start, recipe))
    for step in range(1, recipe.steps(n_rows) + 1):
        first, *others = _on_each_replica(strategy, lambda local: next(runs[local]))
        if any(_bits(other[1]) != _bits(first[1]) for other in others):
            raise WorkerError(f"The replicas hold different parameters after step {step}.")
        yield first


def bind(shard: Problem, recipe: Recipe) -> training.SumRows:
    """Like `training.bind`, for rows that are numbered across the whole group."""
    strategy, (_, sums) = _strategy(recipe), _replica_sums(shard, recipe)
    return lambda *arguments: _on_each_replica(strategy, lambda local: sums[local](*arguments))[0]


def total(values: Array, recipe: Recipe) -> Array:
    """The sum of an array over the group's processes, in float64."""

    def contribute(local: int) -> Tensor:
        return _all_reduce(tf.constant(values * (local == 0), tf.float64))

    return _on_each_replica(_strategy(recipe), contribute)[0].numpy()


def join(recipe: Recipe) -> tuple[int, int]:
    """Join the group, once. Returns this process's rank and the number of processes."""
    _strategy(recipe)
    config = _cluster()
    if not config:
        return 0, 1
    tasks = [
        (kind, i)
        for kind in ("chief", "worker")
        for i in range(len(config["cluster"].get(kind, [])))
    ]
    return tasks.index((config["task"]["type"], int(config["task"]["index"]))), len(tasks)


def _replica_sums(shard: Problem, recipe: Recipe) -> tuple[int, list[training.SumRows]]:
    """The group's number of rows, and for each local replica its way to the group's sums."""
    rank, size = join(recipe)
    processes = shards.ranges(total(len(shard.labels) * np.eye(size)[rank], recipe))
    devices = _strategy(recipe).extended.worker_devices

    def replica(device: str, part: slice) -> training.SumRows:
        with tf.device(device):
            sum_own = training.bind(shards.subset(shard, part), recipe)

        def sum_rows(rows: Rows, weights: Tensor, bias: Tensor) -> model.Sums:
            own = shards.owned(shards.owned(rows, processes[rank]), part)
            packed = _all_reduce(
                tf.concat([tf.reshape(s, [-1]) for s in sum_own(own, weights, bias)], 0)
            )
            return packed[0], packed[1:-1], packed[-1]

        return sum_rows

    parts = shards.split(len(shard.labels), len(devices))
    return processes[-1].stop, list(map(replica, devices, parts))


def _all_reduce(values: Tensor) -> Tensor:
    return tf.distribute.get_replica_context().all_reduce(tf.distribute.ReduceOp.SUM, values)


def _on_each_replica(
    strategy: tf.distribute.Strategy, work: Callable[[int], Any]
) -> tuple[Any, ...]:
    """`work` is given the replica's number within this process."""
    numbers = iter(range(len(strategy.extended.worker_devices)))
    locals_ = strategy.experimental_distribute_values_from_function(lambda context: next(numbers))
    try:
        return strategy.experimental_local_results(strategy.run(work, (locals_,)))
    except (
        tf.errors.UnavailableError,
        tf.errors.AbortedError,
        tf.errors.DeadlineExceededError,
    ) as error:
        raise PeerLostError(
            f"lost contact with another worker: {error.message.splitlines()[0]}"
        ) from error


def _bits(parameters: dict[str, Tensor]) -> list[bytes]:
    return [value.numpy().tobytes() for value in parameters.values()]


def _cluster() -> dict[str, Any]:
    return json.loads(os.environ.get("TF_CONFIG") or "{}")


def _strategy(recipe: Recipe) -> tf.distribute.Strategy:
    return _start(select_device(recipe), recipe.workers)


@cache
def _start(kind: str, workers: int) -> tf.distribute.Strategy:
    """Devices and clusters can be set up only before TensorFlow's first operation."""
    if _cluster():
        if kind == "CPU":
            tf.config.set_visible_devices([], "GPU")
        seconds = float(os.environ.get("LOCKSTEP_PEER_SECONDS", "600"))
        options = tf.distribute.experimental.CommunicationOptions(timeout_seconds=seconds)
        return tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
    if kind == "CPU":
        logical = [tf.config.LogicalDeviceConfiguration()] * workers
        tf.config.set_logical_device_configuration(
            tf.config.list_physical_devices("CPU")[0], logical
        )
    return tf.distribute.MirroredStrategy([f"{kind}:{i}" for i in range(workers)])

"""Mistakes in combining the work of data-parallel workers. They apply given --workers."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from lockstep.checking.logistic.mistakes.cause import Form, cause, fixed
from lockstep.recording.formats import Format
from lockstep_spec import Array, Recipe

Deal = Callable[[Array, int], list[Array]]
"""Shares a batch's rows out among workers."""

DEALS: list[Deal] = [
    np.array_split,
    lambda rows, workers: [rows[worker::workers] for worker in range(workers)],
    lambda rows, workers: np.split(rows, np.arange(1, workers) * math.ceil(len(rows) / workers)),
    lambda rows, workers: np.split(rows, np.arange(1, workers) * (len(rows) // workers)),
]


@cause("mean-of-means", fix="Add up the workers' sums, and divide once by the batch's rows.")
def mean_of_means(recipe: Recipe, format: Format) -> Iterator[Form]:
    """Averages the means of unequal shards."""
    for deal in _deals(recipe):
        yield fixed(row_weights=partial(_shard_means, deal, recipe.workers))


@cause(
    "worker-scaling",
    fix="Divide by the number of workers exactly once. DistributedDataParallel already does.",
)
def worker_scaling(recipe: Recipe, format: Format) -> Iterator[Form]:
    """Sums the workers' mean gradients, or divides by their number twice."""
    workers = recipe.workers

    def form(detail: str, scale: float, penalty: float, deal: Deal | None) -> Form:
        return fixed(
            detail,
            divisor=lambda sizes: sizes / scale,
            penalty_factor=lambda sizes: penalty,
            row_weights=deal and partial(_shard_means, deal, workers),
        )

    for detail, scale in [("summed", workers), ("divided twice", 1 / workers)] * (workers > 1):
        for deal in None, *DEALS:
            yield form(detail, scale, 1, deal)
            if recipe.l2:  # each worker may add the penalty itself
                yield form(detail, scale, scale, deal)


@cause("padded-shards", fix="Let the shards be unequal. DistributedSampler pads them by default.")
def padded_shards(recipe: Recipe, format: Format) -> Iterator[Form]:
    """Repeats rows to make the shards equal."""

    def weights(size: int, mode: str) -> Array:
        rows = _padded(size, recipe.workers, mode)
        return np.bincount(rows) * size / len(rows)

    for mode in ("wrap", "edge") if recipe.workers > 1 else ():
        yield fixed(row_weights=partial(weights, mode=mode))


@cause("unsynchronised", fix="All-reduce the gradients before each update, and the logged loss.")
def unsynchronised(recipe: Recipe, format: Format) -> Iterator[Form]:
    """Lets each worker follow its own shard."""

    def weights(size: int, deal: Deal, padded: bool) -> Array:
        rows = _padded(size, recipe.workers, "wrap") if padded else np.arange(size)
        own = deal(rows, recipe.workers)[0]
        return np.bincount(own, minlength=size) * size / len(own)

    for deal in _deals(recipe):
        for padded in False, True:
            yield fixed(row_weights=partial(weights, deal=deal, padded=padded))


def _deals(recipe: Recipe) -> list[Deal]:
    return DEALS if recipe.workers > 1 else []


def _shard_means(deal: Deal, workers: int, size: int) -> Array:
    shards = [shard for shard in deal(np.arange(size), workers) if len(shard)]
    weights = np.empty(size)
    for shard in shards:
        weights[shard] = size / len(shards) / len(shard)
    return weights


def _padded(size: int, workers: int, mode: str) -> Array:
    return np.pad(np.arange(size), (0, -size % workers), mode)  # type: ignore[call-overload]

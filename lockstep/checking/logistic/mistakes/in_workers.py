"""Mistakes in combining the work of data-parallel workers. They apply given --workers."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from lockstep.checking.logistic.mistakes.forms import Form, fixed, mistake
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


@mistake("mean-of-means")
def mean_of_means(recipe: Recipe, format: Format) -> Iterator[Form]:
    for deal in _deals(recipe):
        yield fixed(row_weights=partial(_shard_means, deal, recipe.workers))


@mistake("worker-scaling")
def worker_scaling(recipe: Recipe, format: Format) -> Iterator[Form]:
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


@mistake("padded-shards")
def padded_shards(recipe: Recipe, format: Format) -> Iterator[Form]:
    def weights(size: int, mode: str) -> Array:
        rows = _padded(size, recipe.workers, mode)
        return np.bincount(rows) * size / len(rows)

    for mode in ("wrap", "edge") if recipe.workers > 1 else ():
        yield fixed(row_weights=partial(weights, mode=mode))


@mistake("unsynchronised")
def unsynchronised(recipe: Recipe, format: Format) -> Iterator[Form]:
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

"""Correct ports whose sums round as badly as a correct sum can, and some faulty ones."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

import impl_numpy
from benchmarks.blind.faulty import Fault
from impl_numpy import model
from impl_numpy.optimizer import OPTIMIZERS
from lockstep_spec import Array, Problem, Recipe, Steps

Total = Callable[[Array], Array]


def left_to_right(terms: Array) -> Array:
    """Over the first axis, in the terms' own dtype, as a plain C loop would."""
    return np.cumsum(terms, axis=0, dtype=terms.dtype)[-1]


def _train(problem: Problem, recipe: Recipe, total: Total, apart: bool = False) -> Steps:
    features = np.column_stack([problem.features, np.ones_like(problem.labels)])
    theta = np.append(problem.start["weights"], problem.start["bias"])
    penalised = (np.arange(len(theta)) < len(theta) - 1).astype(theta.dtype) * recipe.l2
    update = OPTIMIZERS[recipe.optimizer](theta, recipe.learning_rate)
    for step, rows in enumerate(recipe.batches(len(features)), start=1):
        x, y = features[rows], problem.labels[rows]
        z = total((x * theta).T)
        losses, slopes = model.LOSSES[recipe.loss](z, y)
        loss, gradient = total(losses), total(x * slopes[:, None])
        if apart and recipe.loss == "cross-entropy":  # two large sums that nearly cancel
            loss = total(np.logaddexp(0, z)) - total(y * z)
            gradient = total(x * model.sigmoid(z)[:, None]) - total(x * y[:, None])
        loss = loss / len(rows) + total(penalised * theta**2) / 2
        update(gradient / len(rows) + penalised * theta, step)
        yield loss, {"weights": theta[:-1], "bias": theta[-1]}


def rate_off(problem: Problem, recipe: Recipe, by: float) -> Steps:
    return impl_numpy.train(problem, replace(recipe, learning_rate=recipe.learning_rate * (1 + by)))


PORTS = {
    "left-to-right": partial(_train, total=left_to_right),
    "right-to-left": partial(_train, total=lambda terms: left_to_right(terms[::-1])),
    "sums-apart": partial(_train, total=left_to_right, apart=True),
}


def _data_parallel(problem: Problem, recipe: Recipe, fault: str | None) -> Steps:
    """Imitates workers in one process, dealing rows out as a DistributedSampler does."""
    theta, workers = np.append(problem.start["weights"], problem.start["bias"]), recipe.workers
    update = OPTIMIZERS[recipe.optimizer](theta, recipe.learning_rate)
    for step, rows in enumerate(recipe.batches(len(problem.labels)), start=1):
        if fault == "padded-shards":
            rows = np.resize(rows, len(rows) + -len(rows) % workers)
        shards = [rows[rank::workers] for rank in range(min(workers, len(rows)))]
        shards = shards[:1] if fault == "unsynchronised" else shards
        sums = [
            np.hstack(
                model.sums(
                    problem.features[s], problem.labels[s], theta[:-1], theta[-1], recipe.loss
                )
            )
            for s in shards
        ]
        mean = sum(sums) / sum(map(len, shards))
        if fault == "mean-of-means":
            mean = sum(own / len(s) for own, s in zip(sums, shards, strict=True)) / len(shards)
        if fault == "worker-scaling":
            mean[1:] /= workers
        loss, *gradient = model.objective((mean[0], mean[1:-1], mean[-1]), 1, theta[:-1], recipe.l2)
        update(np.append(*gradient), step)
        yield loss, {"weights": theta[:-1], "bias": theta[-1]}


WORKER_FAULTS = [
    Fault(
        f"numpy-{id}",
        id,
        partial(_data_parallel, fault=id),
        lambda recipe: True,
        partial(_data_parallel, fault=None),
    )
    for id in ("mean-of-means", "worker-scaling", "padded-shards", "unsynchronised")
]

"""Compiled mode for small batches: many steps in one call, which are yielded afterwards.

A return to Python takes longer than such a step does.
"""

from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
from numba import njit

from impl_numpy import kernel, optimizer
from impl_numpy.compiled import LEAST_PIECE_BYTES, read_only
from impl_numpy.device import place
from lockstep_spec import Array, Problem, Recipe, Steps

MOST_STEPS = 1024  # in one call, and so the most that are taken before they are asked for
MOST_BYTES = 4 << 20  # of rows in one call, which a shuffle copies

_sgd: Any = njit(optimizer.sgd)
_momentum: Any = njit(optimizer.momentum)
_adam: Any = njit(optimizer.adam)


def are_taken(problem: Problem, recipe: Recipe) -> bool:
    """Whether a batch is too small to share among threads."""
    return _batch_bytes(problem, recipe) < LEAST_PIECE_BYTES


def train(problem: Problem, recipe: Recipe) -> Steps:
    features, labels = (read_only(place(own, recipe)) for own in (problem.features, problem.labels))
    parameters = place(np.append(problem.start["weights"], problem.start["bias"]), recipe)
    state = parameters, (np.zeros_like(parameters), np.zeros_like(parameters))
    rule: Any = recipe.loss == "squared", recipe.l2, recipe.optimizer, recipe.learning_rate
    selections, taken = recipe.selections(len(labels)), 0
    at_once = min(MOST_STEPS, MOST_BYTES // _batch_bytes(problem, recipe))
    while batches := list(islice(selections, at_once)):
        losses, path = _descend(*_as_ranges(features, labels, batches), *state, taken, *rule)
        taken += len(batches)
        for loss, weights, bias in zip(losses, path[:, :-1], path[:, -1], strict=True):
            yield loss, {"weights": weights, "bias": bias}


def _batch_bytes(problem: Problem, recipe: Recipe) -> int:
    rows, width = problem.features.shape
    return max(1, min(rows, recipe.batch_size or rows) * width * np.dtype(recipe.dtype).itemsize)


def _as_ranges(
    features: Array, labels: Array, batches: list[Any]
) -> tuple[Array, Array, Array, Array]:
    """Rows in which each of the batches is one range, with those ranges' starts and ends."""
    if isinstance(batches[0], slice):
        starts, ends = [rows.start for rows in batches], [rows.stop for rows in batches]
        return features, labels, np.array(starts), np.array(ends)
    order, sizes = np.concatenate(batches), np.array(list(map(len, batches)))
    shuffled = read_only(features.take(order, axis=0)), read_only(labels[order])
    return *shuffled, sizes.cumsum() - sizes, sizes.cumsum()


@njit(nogil=True, error_model="numpy")
def _descend(
    features: Array,
    labels: Array,
    starts: Array,
    ends: Array,
    parameters: Array,
    memory: optimizer.Memory,
    steps_taken: int,
    is_squared: bool,
    l2: float,
    rule: str,
    rate: float,
) -> tuple[Array, Array]:
    """Each step's objective, and a row of the weights and the bias after it."""
    width, is_sgd, is_adam = len(parameters) - 1, rule == "sgd", rule == "adam"
    losses = np.empty(len(starts), labels.dtype)
    path = np.empty((len(starts), width + 1), labels.dtype)
    for at in range(len(starts)):
        rows, step = slice(starts[at], ends[at]), steps_taken + at + 1
        totals = kernel.sums(
            features[rows], labels[rows], parameters[:-1], parameters[-1], is_squared
        )
        for i in range(width + 2):
            totals[i] /= ends[at] - starts[at]
        for i in range(width if l2 else 0):
            totals[0] += l2 / 2 * parameters[i] ** 2
            totals[1 + i] += l2 * parameters[i]
        if is_sgd:
            _sgd(parameters, totals[1:], memory, rate, step)
        elif is_adam:
            _adam(parameters, totals[1:], memory, rate, step)
        else:
            _momentum(parameters, totals[1:], memory, rate, step)
        losses[at] = totals[0]
        for i in range(width + 1):
            path[at, i] = parameters[i]
    return losses, path


with suppress(RuntimeError):  # with no folder to write to, it is compiled for each run
    _descend.enable_caching()

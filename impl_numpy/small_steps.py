"""Compiled mode for small batches: many steps in one call, which are yielded afterwards.

A return to Python takes longer than such a step does.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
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
    at_once, taken = min(MOST_STEPS, MOST_BYTES // _batch_bytes(problem, recipe)), 0
    for batches in _in_groups(features, labels, recipe, at_once):
        losses, path = _descend(*batches, *state, taken, *rule)
        taken += len(losses)
        for loss, weights, bias in zip(losses, path[:, :-1], path[:, -1], strict=True):
            yield loss, {"weights": weights, "bias": bias}


def _batch_bytes(problem: Problem, recipe: Recipe) -> int:
    rows, width = problem.features.shape
    return max(1, min(rows, recipe.batch_size or rows) * width * np.dtype(recipe.dtype).itemsize)


def _in_groups(
    features: Array, labels: Array, recipe: Recipe, size: int
) -> Iterator[tuple[Array, Array, Array, Array]]:
    """For so many batches at a time: rows in which each is one range, and its start and end."""
    n_rows, steps = len(labels), recipe.steps(len(labels))
    selections: Any = recipe.selections(n_rows)
    selections = chain([opening := next(selections)], selections)
    if isinstance(opening, slice):  # nothing is shuffled, so every epoch is like the first
        epoch = islice(selections, steps // recipe.epochs)
        starts, ends = np.array([(rows.start, rows.stop) for rows in epoch]).T
        for first in range(0, steps, size):
            places = np.arange(first, min(first + size, steps)) % len(starts)
            yield features, labels, starts[places], ends[places]
        return
    while batches := list(islice(selections, size)):
        order, sizes = np.concatenate(batches), np.array(list(map(len, batches)))
        shuffled = read_only(features.take(order, axis=0)), read_only(labels[order])
        yield *shuffled, sizes.cumsum() - sizes, sizes.cumsum()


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

"""Correct ports whose sums round as badly as a correct sum can, and a rate that is slightly off."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

import impl_numpy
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

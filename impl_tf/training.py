"""The training loop."""

from collections.abc import Callable, Mapping

import tensorflow as tf
from tensorflow import Tensor

from impl_tf import compiled, model
from impl_tf.device import place
from impl_tf.optimizer import OPTIMIZERS
from lockstep_spec import Array, Problem, Recipe, Rows, Steps, count

SumRows = Callable[[Rows, Tensor, Tensor], model.Sums]


def train(problem: Problem, recipe: Recipe) -> Steps:
    """Yield each batch's objective, and the parameters after the update that follows it."""
    return descend(bind(problem, recipe), len(problem.labels), problem.start, recipe)


def bind(problem: Problem, recipe: Recipe) -> SumRows:
    """The function that sums the loss and its gradient over some of a problem's rows."""
    features, labels = place(problem.features, recipe), place(problem.labels, recipe)
    if recipe.mode == "compiled":
        return compiled.bind(features, labels, recipe.loss)

    def sum_rows(rows: Rows, weights: Tensor, bias: Tensor) -> model.Sums:
        with tf.device(features.device):
            return model.sums(take(features, rows), take(labels, rows), weights, bias, recipe.loss)

    return sum_rows


def take(values: Tensor, rows: Rows) -> Tensor:
    return values[rows] if isinstance(rows, slice) else tf.gather(values, rows)


def descend(sum_rows: SumRows, n_rows: int, start: Mapping[str, Array], recipe: Recipe) -> Steps:
    """Follow the recipe, wherever the sums come from."""
    initial = [place(start[name], recipe) for name in ("weights", "bias")]
    with tf.device(initial[0].device):
        weights, bias = map(tf.Variable, initial)
        updates = [OPTIMIZERS[recipe.optimizer](p, recipe.learning_rate) for p in (weights, bias)]

    def advance(totals: model.Sums, size: Tensor, step: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        with tf.device(weights.device):
            loss, *gradients = model.objective(totals, size, weights, recipe.l2)
            for update, gradient in zip(updates, gradients, strict=True):
                update(gradient, step)
            return loss, weights.read_value(), bias.read_value()

    run = tf.function(advance, autograph=False) if recipe.mode == "compiled" else advance

    def steps(now: list[Tensor]) -> Steps:
        for step, rows in enumerate(recipe.selections(n_rows), start=1):
            counts = (tf.constant(number, weights.dtype) for number in (count(rows), step))
            loss, *now = run(sum_rows(rows, *now), *counts)
            yield loss, {"weights": now[0], "bias": now[1]}

    return steps(initial)

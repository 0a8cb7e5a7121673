"""The training loop."""

from collections.abc import Callable

from impl_numpy import model
from impl_numpy.device import place
from impl_numpy.optimizer import OPTIMIZERS
from lockstep_spec import Array, Problem, Recipe, Rows, Steps, count

SumRows = Callable[[Rows, Array, Array], model.Sums]


def train(problem: Problem, recipe: Recipe) -> Steps:
    """Yield each batch's objective, and the parameters after the update that follows it."""
    if recipe.mode == "compiled":
        from impl_numpy import small_steps

        if small_steps.are_taken(problem, recipe):
            return small_steps.train(problem, recipe)
    return descend(problem, recipe)


def descend(problem: Problem, recipe: Recipe) -> Steps:
    sum_rows = bind(problem, recipe)
    weights, bias = (place(problem.start[name], recipe).copy() for name in ("weights", "bias"))
    updates = [OPTIMIZERS[recipe.optimizer](p, recipe.learning_rate) for p in (weights, bias)]
    for step, rows in enumerate(recipe.selections(len(problem.labels)), start=1):
        totals = sum_rows(rows, weights, bias)
        loss, *gradients = model.objective(totals, count(rows), weights, recipe.l2)
        for update, gradient in zip(updates, gradients, strict=True):
            update(gradient, step)
        yield loss, {"weights": weights.copy(), "bias": bias.copy()}


def bind(problem: Problem, recipe: Recipe) -> SumRows:
    """The function that sums the loss and its gradient over some of a problem's rows."""
    features, labels = place(problem.features, recipe), place(problem.labels, recipe)
    if recipe.mode == "compiled":
        from impl_numpy import compiled

        return compiled.bind(features, labels, recipe.loss)
    return lambda rows, weights, bias: model.sums(
        features[rows], labels[rows], weights, bias, recipe.loss
    )

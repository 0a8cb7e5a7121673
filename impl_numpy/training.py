"""The training loop."""

from collections.abc import Callable

from impl_numpy import model
from impl_numpy.device import place
from impl_numpy.optimizer import OPTIMIZERS, fresh_memory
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
    sum_rows, update = bind(problem, recipe), OPTIMIZERS[recipe.optimizer]
    weights, bias = (place(problem.start[name], recipe).copy() for name in ("weights", "bias"))
    memories = fresh_memory(weights), fresh_memory(bias)
    for step, rows in enumerate(recipe.selections(len(problem.labels)), start=1):
        totals = sum_rows(rows, weights, bias)
        loss, *gradients = model.objective(totals, count(rows), weights, recipe.l2)
        for parameter, gradient, memory in zip((weights, bias), gradients, memories, strict=True):
            update(parameter, gradient, memory, recipe.learning_rate, step)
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

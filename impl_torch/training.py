"""The training loop."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from impl_torch import compiled, model
from impl_torch.device import place
from impl_torch.optimizer import OPTIMIZERS
from lockstep_spec import Array, Problem, Recipe, Rows, Steps, count

SumRows = Callable[[Rows, Tensor, Tensor], model.Sums]


def train(problem: Problem, recipe: Recipe) -> Steps:
    """Yield each batch's objective, and the parameters after the update that follows it."""
    return descend(bind(problem, recipe), len(problem.labels), problem.start, recipe)


def bind(problem: Problem, recipe: Recipe) -> SumRows:
    """The function that sums the loss and its gradient over some of a problem's rows."""
    features, labels = place(problem.features, recipe), place(problem.labels, recipe)
    sums = compiled.sums if recipe.mode == "compiled" else model.sums

    def sum_rows(rows: Rows, weights: Tensor, bias: Tensor) -> model.Sums:
        return sums(take(features, rows), take(labels, rows), weights, bias, recipe.loss)

    return sum_rows


def take(values: Tensor, rows: Rows) -> Tensor:
    if isinstance(rows, slice):
        return values[rows]
    return values.index_select(0, torch.from_numpy(rows).to(values.device))


def descend(sum_rows: SumRows, n_rows: int, start: Mapping[str, Array], recipe: Recipe) -> Steps:
    """Follow the recipe, wherever the sums come from."""
    weights, bias = (place(start[name], recipe).clone() for name in ("weights", "bias"))
    optimizer = OPTIMIZERS[recipe.optimizer]([weights, bias], lr=recipe.learning_rate)
    for rows in recipe.selections(n_rows):
        totals = sum_rows(rows, weights, bias)
        loss, weights.grad, bias.grad = model.objective(totals, count(rows), weights, recipe.l2)
        optimizer.step()
        yield loss, {"weights": weights.clone(), "bias": bias.clone()}

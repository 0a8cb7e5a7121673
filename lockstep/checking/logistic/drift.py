"""The end-to-end gate: do two runs stay as close as their budgets allow?

It compares the runs with each other, so it does not depend on the replay's values. Runs *agree*
while they lie within the plain sum of their budgets so far. A recipe can amplify rounding, so
they are *wrong* only beyond what the steepest possible amplification makes of those budgets.
"""

from collections.abc import Iterable

import numpy as np

from lockstep.cases import Case
from lockstep.checking.comparison import Comparison
from lockstep.findings import Divergence
from lockstep.results import Pair, Run
from lockstep_spec import MOMENTUM, Array

ROW_CURVATURE = {"cross-entropy": 0.25, "squared": 0.32}  # the most that d²loss / dz² can be
EXACT_CURVATURE_FEATURES = 1000  # beyond these, an eigenvalue would take longer than the run
BLOCK_VALUES = 1 << 20  # copied at a time


def end_to_end(case: Case, first: Run, second: Run, audits: Iterable[Comparison]) -> Pair:
    """Compare two whole runs, within the budgets of both their audits."""
    one, other, budgets = first.parameters, second.parameters, [a.step.budget for a in audits]
    loss_budgets = np.sum([budget[:, 0] for budget in budgets], axis=0)
    parameter_budgets = np.sum([np.hypot.reduce(b[:, 1:], axis=1) for b in budgets], axis=0)

    def first_beyond(allowed: Array) -> Divergence | None:
        wrong_loss = ~(loss_gaps <= loss_budgets)
        if wrong_loss.any():  # allow for the losses being taken at different parameters
            reach = np.maximum(np.hypot.reduce(one, axis=1), np.hypot.reduce(other, axis=1))
            steepness = np.sqrt(case.squared_lengths.max()) + case.recipe.l2 * reach
            wrong_loss &= ~(loss_gaps <= loss_budgets + np.append(0, steepness * allowed)[:-1])
        wrong = wrong_loss | ~(distances <= allowed)
        step = int(np.argmax(wrong))
        quantity = "loss" if wrong_loss[step] else "weights"
        return Divergence(step + 1, quantity) if wrong.any() else None

    with np.errstate(all="ignore"):
        loss_gaps = np.abs(np.subtract(first.losses, second.losses))
        distances = np.hypot.reduce(one - other, axis=1)
        parted = first_beyond(np.cumsum(parameter_budgets))
        beyond = parted and first_beyond(_amplified(case, parameter_budgets))
    agree = parted.step - 1 if parted else len(one)
    return Pair(
        (first.name, second.name), float(loss_gaps.max()), float(distances[-1]), agree, beyond
    )


def _amplified(case: Case, budgets: Array) -> Array:
    """The furthest that the parameters of two correct runs can lie apart after each step."""
    recipe = case.recipe
    # Adam divides by the gradient's size, so one step can amplify a difference without limit.
    gain = np.inf if recipe.optimizer == "adam" else recipe.learning_rate * _curvature(case)
    convex_descent = recipe.optimizer == "sgd" and recipe.loss == "cross-entropy"
    decay = MOMENTUM if recipe.optimizer == "momentum" else 0
    distances, push = budgets.copy(), 0.0
    for step in range(1, len(budgets)):
        apart = distances[step - 1]
        if convex_descent:  # a step below 2 / curvature never moves two points apart
            distances[step] += max(1, gain - 1) * apart
        else:
            push = (decay and decay * push) + gain * apart
            distances[step] += apart + push
    return distances


def _curvature(case: Case) -> float:
    """An upper bound on the curvature of any batch's objective."""
    features = case.problem.features
    if case.recipe.steps(case.n_rows) > case.recipe.epochs:
        spread = case.squared_lengths.max()
    elif features.shape[1] > EXACT_CURVATURE_FEATURES or not np.isfinite(
        case.squared_lengths.sum()
    ):
        spread = case.squared_lengths.mean()
    else:
        blocks = np.array_split(features, features.size // BLOCK_VALUES + 1)
        padded = (np.column_stack([block, np.ones(len(block))]) for block in blocks)
        spread = np.linalg.eigvalsh(sum(block.T @ block for block in padded))[-1] / case.n_rows
    return ROW_CURVATURE[case.recipe.loss] * spread + case.recipe.l2

"""From every step's gradient to its direction, carrying the gradient's uncertainty along.

An optimizer's state is never read from the candidate. It is rebuilt from the replayed gradients.
"""

from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np

from lockstep.checking.logistic.bounded import Bounded, between
from lockstep.checking.logistic.rows import ELEMENTARY, unit_of
from lockstep.recording.formats import Format
from lockstep_spec import ADAM_BETAS, ADAM_EPSILON, MOMENTUM, Array

Direction = Callable[[Bounded, Format], Bounded]
"""Takes gradients (steps, parameters). The update is the learning rate times the result."""

RECURRENCE_OPERATIONS = 4  # in state = β·state + gradient: β, two products, a sum


def sgd(gradients: Bounded, format: Format) -> Bounded:
    return gradients


def accumulate(terms: Bounded, format: Format, decay: float) -> Bounded:
    """state = decay·state + term, with the rounding of each step decaying like the rest."""
    sizes = decayed(np.abs(terms.value) + terms.error, decay)
    errors = terms.error + RECURRENCE_OPERATIONS * unit_of(format) * sizes
    return Bounded(decayed(terms.value, decay), decayed(errors, decay))


def adam(
    gradients: Bounded,
    format: Format,
    epsilon: float = ADAM_EPSILON,
    placed: Literal["after", "before", "inside"] = "after",
    counter: Callable[[Array], tuple[Array, Array]] = lambda step: (step, step),
) -> Bounded:
    """Adam's step. The options are the ways in which ports depart from PyTorch's formula.

    `placed` says whether epsilon is added after the bias correction, before it, or inside the
    root. `counter` gives the exponents of the two corrections.
    """
    gradient, error = gradients
    squares = Bounded(gradient**2, (2 * np.abs(gradient) + error) * error + format.tiny)
    exponents = counter(np.arange(1.0, len(gradient) + 1)[:, None])
    mean, square = (
        _corrected(accumulate(terms, format, beta), beta, exponent, format)
        for terms, beta, exponent in zip((gradients, squares), ADAM_BETAS, exponents, strict=True)
    )
    outside: Array | float = 0.0 if placed == "inside" else epsilon
    if placed == "before":
        outside = epsilon / np.sqrt(1 - ADAM_BETAS[1] ** exponents[1])
    inside = epsilon if placed == "inside" else 0.0

    def quotient(mean_sign: int, square_sign: int) -> Array:
        size = np.sqrt(np.maximum(square.value + square_sign * square.error, 0) + inside)
        return (mean.value + mean_sign * mean.error) / (size + outside)

    # The quotient is monotone in both moments, so its extremes lie at the corners.
    corners = (quotient(a, b) for a in (-1, 1) for b in (-1, 1))
    step = between(quotient(0, 0), *corners).rounded(ELEMENTARY * unit_of(format))
    # A program may scale epsilon by the second correction, which has its own error.
    epsilon_share = outside / (np.sqrt(square.value + inside) + outside)
    return step.rounded(epsilon_share * _correction_error(ADAM_BETAS[1], exponents[1], format) / 2)


def _corrected(moment: Bounded, beta: float, exponent: Array, format: Format) -> Bounded:
    """(1 − β)·moment / (1 − βᵗ)"""
    corrected = moment.times((1 - beta) / (1 - beta**exponent))
    return corrected.rounded(_correction_error(beta, exponent, format))


def _correction_error(beta: float, exponent: Array, format: Format) -> Array:
    """Both differences cancel, so β's own rounding and that of βᵗ weigh up to 1,000 times more."""
    stored = abs(float(format.round(beta)) - beta)
    return 2 * stored / (1 - beta) + unit_of(format) * (1 / (1 - beta**exponent) + 2)


def decayed(terms: Array, decay: float) -> Array:
    """Every partial sum of state = decay·state + term, in log₂(steps) passes."""
    state, reach = terms.copy(), 1
    while reach < len(state) and decay**reach > 0:
        state[reach:] += decay**reach * state[:-reach]
        reach *= 2
    return state


DIRECTIONS: dict[str, Direction] = {
    "sgd": sgd,
    "momentum": partial(accumulate, decay=MOMENTUM),
    "adam": adam,
}

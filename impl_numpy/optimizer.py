"""The three update rules, by hand. Each moves one parameter in place, given its gradient."""

from collections.abc import Callable
from functools import partial

import numpy as np

from lockstep_spec import ADAM_BETAS, ADAM_EPSILON, MOMENTUM, Array

Memory = tuple[Array, Array]
"""What a rule keeps from step to step. It has the parameter's shape, and begins at zero."""
Update = Callable[[Array, int], None]
"""Takes the gradient and the number of the step, counted from 1."""


def sgd(parameter: Array, gradient: Array, memory: Memory, rate: float, step: int) -> None:
    parameter -= rate * gradient


def momentum(parameter: Array, gradient: Array, memory: Memory, rate: float, step: int) -> None:
    velocity, _ = memory
    velocity[...] = MOMENTUM * velocity + gradient
    parameter -= rate * velocity


def adam(parameter: Array, gradient: Array, memory: Memory, rate: float, step: int) -> None:
    (beta1, beta2), (mean, square) = ADAM_BETAS, memory
    mean[...] = beta1 * mean + (1 - beta1) * gradient
    square[...] = beta2 * square + (1 - beta2) * gradient**2
    size = np.sqrt(square / (1 - beta2**step)) + ADAM_EPSILON
    parameter -= rate * (mean / (1 - beta1**step)) / size


def with_memory(rule: Callable[..., None], parameter: Array, rate: float) -> Update:
    memory = np.zeros_like(parameter), np.zeros_like(parameter)
    return lambda gradient, step: rule(parameter, gradient, memory, rate, step)


OPTIMIZERS = {rule.__name__: partial(with_memory, rule) for rule in (sgd, momentum, adam)}

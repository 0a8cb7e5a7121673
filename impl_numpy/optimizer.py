"""The three update rules, by hand. Each moves one parameter in place, given its gradient."""

from collections.abc import Callable

import numpy as np

from lockstep_spec import ADAM_BETAS, ADAM_EPSILON, MOMENTUM, Array

Update = Callable[[Array, int], None]
"""Takes the gradient and the number of the step, counted from 1."""


def sgd(parameter: Array, rate: float) -> Update:
    def update(gradient: Array, step: int) -> None:
        parameter[...] -= rate * gradient

    return update


def momentum(parameter: Array, rate: float) -> Update:
    velocity = np.zeros_like(parameter)

    def update(gradient: Array, step: int) -> None:
        velocity[...] = MOMENTUM * velocity + gradient
        parameter[...] -= rate * velocity

    return update


def adam(parameter: Array, rate: float) -> Update:
    beta1, beta2 = ADAM_BETAS
    mean, square = np.zeros_like(parameter), np.zeros_like(parameter)

    def update(gradient: Array, step: int) -> None:
        mean[...] = beta1 * mean + (1 - beta1) * gradient
        square[...] = beta2 * square + (1 - beta2) * gradient**2
        size = np.sqrt(square / (1 - beta2**step)) + ADAM_EPSILON
        parameter[...] -= rate * (mean / (1 - beta1**step)) / size

    return update


OPTIMIZERS = {"sgd": sgd, "momentum": momentum, "adam": adam}

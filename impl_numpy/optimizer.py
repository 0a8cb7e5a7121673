"""The three update rules, by hand. Each moves one parameter in place, given its gradient.

`memory` is two arrays of the parameter's shape, which begin at zero. Steps count from 1.
"""

import numpy as np

from lockstep_spec import ADAM_BETAS, ADAM_EPSILON, MOMENTUM, Array

Memory = tuple[Array, Array]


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


def fresh_memory(parameter: Array) -> Memory:
    return np.zeros_like(parameter), np.zeros_like(parameter)


OPTIMIZERS = {"sgd": sgd, "momentum": momentum, "adam": adam}

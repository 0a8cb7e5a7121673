"""The model in NumPy. Each derivative is worked by hand, beside its operation.

z = Xw + b,  p = sigmoid(z),  objective = mean(loss(z, y)) + (l2 / 2)·‖w‖²
"""

import numpy as np

from lockstep_spec import Array

Sums = tuple[Array, Array, Array]
"""A loss, its gradient for the weights, and its gradient for the bias."""


def logits(features: Array, weights: Array, bias: Array) -> Array:
    return features @ weights + bias


def sigmoid(z: Array) -> Array:
    """1 / (1 + exp(−z)), written so that no exponent is positive and nothing overflows."""
    return np.exp(np.minimum(z, 0)) / (1 + np.exp(-np.abs(z)))


def probabilities(features: Array, weights: Array, bias: Array) -> Array:
    return sigmoid(logits(features, weights, bias))


def classes(features: Array, weights: Array, bias: Array) -> Array:
    return probabilities(features, weights, bias) >= 0.5


def cross_entropy(z: Array, labels: Array) -> tuple[Array, Array]:
    """Each row's −y·log(p) − (1 − y)·log(1 − p), and its derivative in z."""
    losses = np.maximum(z, 0) - z * labels + np.log1p(np.exp(-np.abs(z)))
    return losses, sigmoid(z) - labels


def squared(z: Array, labels: Array) -> tuple[Array, Array]:
    """Each row's (p − y)², and its derivative in z."""
    p = sigmoid(z)
    return (p - labels) ** 2, 2 * (p - labels) * p * (1 - p)


LOSSES = {"cross-entropy": cross_entropy, "squared": squared}


def sums(features: Array, labels: Array, weights: Array, bias: Array, loss: str) -> Sums:
    """The loss and its gradient, summed over a block of rows."""
    losses, slopes = LOSSES[loss](logits(features, weights, bias), labels)
    return losses.sum(), slopes @ features, slopes.sum()  # dz/dw = x and dz/db = 1


def objective(totals: Sums, n_rows: int, weights: Array, l2: float) -> Sums:
    """The mean over a batch plus the penalty, and the gradient of that."""
    loss, weights_gradient, bias_gradient = (total / n_rows for total in totals)
    if l2:
        loss = loss + l2 / 2 * (weights @ weights)
        weights_gradient = weights_gradient + l2 * weights
    return loss, weights_gradient, bias_gradient

"""The model in TensorFlow. The losses are its own, and a gradient tape finds the derivatives.

z = Xw + b,  p = sigmoid(z),  objective = mean(loss(z, y)) + (l2 / 2)·‖w‖²
"""

import tensorflow as tf
from tensorflow import Tensor

Sums = tuple[Tensor, Tensor, Tensor]
"""A loss, its gradient for the weights, and its gradient for the bias."""


def logits(features: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    return tf.linalg.matvec(features, weights) + bias


def probabilities(features: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    with tf.device(features.device):  # TensorFlow would move the work to a GPU if it has one
        return tf.sigmoid(logits(features, weights, bias))


def classes(features: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    return probabilities(features, weights, bias) >= 0.5


def cross_entropy(z: Tensor, labels: Tensor) -> Tensor:
    """Each row's −y·log(p) − (1 − y)·log(1 − p)."""
    # The stable form written out would get the wrong derivative at z = 0; the built-in does not.
    return tf.nn.sigmoid_cross_entropy_with_logits(labels=labels, logits=z)


def squared(z: Tensor, labels: Tensor) -> Tensor:
    """Each row's (p − y)²."""
    return tf.math.squared_difference(tf.sigmoid(z), labels)


LOSSES = {"cross-entropy": cross_entropy, "squared": squared}


def sums(features: Tensor, labels: Tensor, weights: Tensor, bias: Tensor, loss: str) -> Sums:
    """The loss and its gradient, summed over a block of rows."""
    with tf.GradientTape() as tape:
        tape.watch((weights, bias))
        total = tf.reduce_sum(LOSSES[loss](logits(features, weights, bias), labels))
    weights_gradient, bias_gradient = tape.gradient(total, (weights, bias))
    return total, weights_gradient, bias_gradient


def objective(totals: Sums, n_rows: Tensor, weights: Tensor, l2: float) -> Sums:
    """The mean over a batch plus the penalty, and the gradient of that."""
    loss, weights_gradient, bias_gradient = (total / n_rows for total in totals)
    if l2:
        loss = loss + l2 * tf.nn.l2_loss(weights)  # l2_loss is ‖w‖² / 2
        weights_gradient = weights_gradient + l2 * weights
    return loss, weights_gradient, bias_gradient

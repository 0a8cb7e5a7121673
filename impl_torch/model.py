"""The model in PyTorch. The losses are its own, and autograd finds the derivatives.

z = Xw + b,  p = sigmoid(z),  objective = mean(loss(z, y)) + (l2 / 2)·‖w‖²
"""

import torch
from torch import Tensor
from torch.nn import functional

Sums = tuple[Tensor, Tensor, Tensor]
"""A loss, its gradient for the weights, and its gradient for the bias."""


def logits(features: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    return features @ weights + bias


def probabilities(features: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    return torch.sigmoid(logits(features, weights, bias))


def classes(features: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    return probabilities(features, weights, bias) >= 0.5


def cross_entropy(z: Tensor, labels: Tensor) -> Tensor:
    """Each row's −y·log(p) − (1 − y)·log(1 − p)."""
    # The stable form written out would get the wrong derivative at z = 0; the built-in does not.
    return functional.binary_cross_entropy_with_logits(z, labels, reduction="none")


def squared(z: Tensor, labels: Tensor) -> Tensor:
    """Each row's (p − y)²."""
    return functional.mse_loss(torch.sigmoid(z), labels, reduction="none")


LOSSES = {"cross-entropy": cross_entropy, "squared": squared}


def sums(features: Tensor, labels: Tensor, weights: Tensor, bias: Tensor, loss: str) -> Sums:
    """The loss and its gradient, summed over a block of rows."""
    weights, bias = weights.detach().requires_grad_(), bias.detach().requires_grad_()
    total = LOSSES[loss](logits(features, weights, bias), labels).sum()
    weights_gradient, bias_gradient = torch.autograd.grad(total, (weights, bias))
    return total.detach(), weights_gradient, bias_gradient


def objective(totals: Sums, n_rows: int, weights: Tensor, l2: float) -> Sums:
    """The mean over a batch plus the penalty, and the gradient of that."""
    loss, weights_gradient, bias_gradient = (total / n_rows for total in totals)
    if l2:
        loss = loss + l2 / 2 * (weights @ weights)
        weights_gradient = weights_gradient + l2 * weights
    return loss, weights_gradient, bias_gradient

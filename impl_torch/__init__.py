"""Logistic regression in PyTorch, with its own loss, autograd and optimizers."""

from impl_torch.device import VERSION, place
from impl_torch.model import classes, probabilities
from impl_torch.training import bind, train

__all__ = ["VERSION", "bind", "classes", "place", "probabilities", "train"]

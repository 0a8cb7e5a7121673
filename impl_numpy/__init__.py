"""Logistic regression in NumPy, with every derivative written by hand."""

from impl_numpy.device import VERSION, place
from impl_numpy.model import classes, probabilities
from impl_numpy.training import bind, train

__all__ = ["VERSION", "bind", "classes", "place", "probabilities", "train"]

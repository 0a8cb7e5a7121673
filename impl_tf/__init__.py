"""Logistic regression in TensorFlow, with its own loss, gradient tape and optimizer steps."""

from impl_tf.device import VERSION, place
from impl_tf.model import classes, probabilities
from impl_tf.training import bind, train

__all__ = ["VERSION", "bind", "classes", "place", "probabilities", "train"]

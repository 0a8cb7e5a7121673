"""The tour's two computation graphs, differentiated by a gradient tape.

Each function returns every node's value, and the derivative of the last node with respect to it.
"""

import tensorflow as tf

from impl_tf import model

Nodes = dict[str, tuple[float, float]]


def toy(*inputs: float) -> Nodes:
    """J = 3(a + bc)"""
    a, b, c = map(_leaf, inputs)
    with tf.GradientTape() as tape:
        u = b * c
        v = a + u
        nodes = {"a": a, "b": b, "c": c, "u": u, "v": v, "J": 3 * v}
    return _differentiated(nodes, tape)


def neuron(x: list[float], y: float, w: list[float], b: float) -> Nodes:
    """The model's loss on one row of two features."""
    w1, w2, bias = map(_leaf, (*w, b))
    with tf.GradientTape() as tape:
        z = model.logits(tf.constant([x], tf.float64), tf.stack([w1, w2]), bias)[0]
        p = tf.sigmoid(z)
        loss = -y * tf.math.log(p) - (1 - y) * tf.math.log(1 - p)
    return _differentiated({"w₁": w1, "w₂": w2, "b": bias, "z": z, "p": p, "L": loss}, tape)


def _leaf(value: float) -> tf.Variable:
    return tf.Variable(value, dtype=tf.float64)


def _differentiated(nodes: dict[str, tf.Tensor], tape: tf.GradientTape) -> Nodes:
    slopes = tape.gradient(list(nodes.values())[-1], nodes)
    return {name: (float(nodes[name].numpy()), float(slopes[name])) for name in nodes}

"""The tour's two computation graphs, with the chain rule applied by hand.

Each function returns every node's value, and the derivative of the last node with respect to it.
"""

from typing import Any

import numpy as np

from impl_numpy import model

Nodes = dict[str, tuple[float, float]]


def toy(a: float, b: float, c: float) -> Nodes:
    """J = 3(a + bc)"""
    u = b * c
    v = a + u
    dv = 3.0
    du = dv * 1
    return {
        "a": (a, dv * 1),
        "b": (b, du * c),
        "c": (c, du * b),
        "u": (u, du),
        "v": (v, dv),
        "J": (3 * v, 1),
    }


def neuron(x: list[float], y: float, w: list[float], b: float) -> Nodes:
    """The model's loss on one row of two features."""
    z = model.logits(np.array(x), np.array(w), np.array(b))
    p = model.sigmoid(z)
    loss = -y * np.log(p) - (1 - y) * np.log(1 - p)
    dp = -y / p + (1 - y) / (1 - p)
    dz = dp * p * (1 - p)
    nodes: dict[str, tuple[Any, Any]] = {
        "w₁": (w[0], dz * x[0]),
        "w₂": (w[1], dz * x[1]),
        "b": (b, dz),
        "z": (z, dz),
        "p": (p, dp),
        "L": (loss, 1),
    }
    return {name: (float(value), float(slope)) for name, (value, slope) in nodes.items()}

"""The tour's two computation graphs, differentiated by autograd.

Each function returns every node's value, and the derivative of the last node with respect to it.
"""

import torch

from impl_torch import model

Nodes = dict[str, tuple[float, float]]


def toy(*inputs: float) -> Nodes:
    """J = 3(a + bc)"""
    a, b, c = map(_leaf, inputs)
    u = b * c
    v = a + u
    return _differentiated({"a": a, "b": b, "c": c, "u": u, "v": v, "J": 3 * v})


def neuron(x: list[float], y: float, w: list[float], b: float) -> Nodes:
    """The model's loss on one row of two features."""
    w1, w2, bias = map(_leaf, (*w, b))
    z = model.logits(torch.tensor(x, dtype=torch.float64), torch.stack([w1, w2]), bias)
    p = torch.sigmoid(z)
    loss = -y * torch.log(p) - (1 - y) * torch.log(1 - p)
    return _differentiated({"w₁": w1, "w₂": w2, "b": bias, "z": z, "p": p, "L": loss})


def _leaf(value: float) -> torch.Tensor:
    return torch.tensor(value, dtype=torch.float64, requires_grad=True)


def _differentiated(nodes: dict[str, torch.Tensor]) -> Nodes:
    values = list(nodes.values())
    slopes = torch.autograd.grad(values[-1], values)
    return {name: (nodes[name].item(), s.item()) for name, s in zip(nodes, slopes, strict=True)}

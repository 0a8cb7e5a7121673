"""A reference and its ports, with and without faults. NumPy keeps their tests quick."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np

import lockstep
from impl_numpy.optimizer import OPTIMIZERS
from lockstep import Problem, Recipe


def setup():
    random = np.random.default_rng(0)
    start = {"hidden": random.normal(size=(12, 12)) / 3, "out": random.normal(size=(12, 3)) / 3}
    return Problem(random.normal(size=(40, 12)), random.integers(3, size=40), start), Recipe(
        0.1, 12
    )


def network(problem, recipe, fault=None):
    """Two layers and a softmax. `fault` names one thing to get wrong."""
    assert problem.labels.dtype.kind == "i"
    dtype = "float32" if fault == "single" else "float64"
    x, chosen = problem.features.astype(dtype), np.eye(3, dtype=dtype)[problem.labels]
    p = {name: value.astype(dtype) for name, value in problem.start.items()}
    if fault == "start":
        p["out"] *= 0.5
    rate = recipe.learning_rate * {"rate": 1.01, "halved": 0.5, "sign": -1, "sum": len(x)}.get(
        fault, 1
    )
    updates = {name: OPTIMIZERS[recipe.optimizer](value, rate) for name, value in p.items()}
    kept = dict.fromkeys(p, 0)

    def forward():
        first = p["hidden"].T if fault == "used-transposed" else p["hidden"]
        h = np.tanh(x @ first * (1.001 if fault == "forward" else 1))
        if fault == "dropout":
            h = h * (np.random.default_rng().random(h.shape) < 0.9)
        z = np.einsum("ij,jk", h, p["out"]) if fault == "spelling" else h @ p["out"]
        log_p = z - np.logaddexp.reduce(z, axis=1, keepdims=True)
        return h, np.exp(log_p), -(log_p * chosen).sum() / len(x)

    for step in range(1, recipe.epochs + 1):
        h, probabilities, loss = forward()
        dz = (probabilities - chosen) / len(x)
        gradients = {"hidden": x.T @ (dz @ p["out"].T * (1 - h**2)), "out": h.T @ dz}
        if fault == "used-transposed":
            gradients["hidden"] = gradients["hidden"].T
        if fault == "late-fault" and step >= 6:
            gradients["out"] *= 1.001
        for name, gradient in gradients.items():
            kept[name] = gradient + (kept[name] if fault == "stale" else 0)
            p[name] *= 1 - (0.01 * rate if fault == "decay" else 0)
            if (fault, name) != ("frozen", "hidden"):
                updates[name](kept[name], step)
        loss = {
            "late": forward()[2],
            "half": loss / 2,
            "logged": loss + 0.01,
            "halved": loss / 2,
            "sum": loss * len(x),
        }.get(fault, loss)
        turned = {"turn-square": "hidden", "turn": "out"}.get(fault)
        yield (
            loss,
            {
                f"{name}{'2' * (fault == 'name')}": v.T if name == turned else v
                for name, v in p.items()
            },
        )


def check(fault, reference=None, **options):
    known = SimpleNamespace(train=partial(network, fault=reference), setup=setup)
    return lockstep.check(partial(network, fault=fault), reference=known, **options)


def own_start(problem, recipe, scale=1.0, fault=None):
    start = {name: scale * values for name, values in setup()[0].start.items()}
    return network(replace(problem, start=start), recipe, fault)

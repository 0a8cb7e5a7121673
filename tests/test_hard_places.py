"""Faults whose first wrong values are easy to take for right ones, or to find too late.

A line that a fault should be placed on ends in a comment with that fault's name.
"""

from functools import partial
from pathlib import Path

import numpy as np
import pytest

from lockstep import Problem, Recipe

LENGTH, WIDTH = 5, 4


def set_up():
    random = np.random.default_rng(0)
    shapes = {"packed": (3 * WIDTH, WIDTH), "mix": (WIDTH, WIDTH), "head": (WIDTH, WIDTH)}
    start = {k: random.normal(0, 0.5, shape).astype("float32") for k, shape in shapes.items()}
    features = random.normal(size=(18, LENGTH, WIDTH)).astype("float32")
    return Problem(features, features[:, 0], start), Recipe(0.05, 1, "float32", batch_size=6)


def in_torch(problem, recipe, fault=None):
    """A recurrence, an attention with two heads, and a residual."""
    import torch
    from torch import nn

    class Residual(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = nn.LayerNorm(WIDTH, elementwise_affine=False)

        def forward(self, x):
            y = self.norm(x)
            return torch.tanh(y if fault == "no-residual" else y + x)  # no-residual

    def recur(x):
        state, states = torch.zeros(len(x), WIDTH), []
        for own in x.unbind(1):
            kept = state * 0.9 if fault == "forgets" else state  # forgets
            states.append(state := (kept + own @ p["mix"]).tanh())
        return torch.stack(states, 1)

    def attend(x):
        packed = torch.stack([own @ p["packed"].T for own in x.unbind(1)], 1)
        if fault == "by-head":
            packed = packed.reshape(len(x), LENGTH, 2, 3, -1).transpose(2, 3)  # by-head
        q, k, v = packed.reshape(len(x), LENGTH, 3, 2, -1).permute(2, 0, 3, 1, 4)
        if fault == "narrow":
            q = (q.bfloat16() * 1).float()  # narrow
        return nn.functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)

    def one_row(values):
        scaled = values / 2  # by-row
        return torch.from_numpy(scaled)

    model = nn.ModuleDict({"residual": Residual(), "head": nn.Linear(WIDTH, WIDTH, False)})
    model.head.weight.data = torch.tensor(problem.start["head"])
    p = {name: nn.Parameter(torch.tensor(problem.start[name])) for name in ("packed", "mix")}
    p["head"] = model.head.weight
    optimizer = torch.optim.SGD(p.values(), recipe.learning_rate)
    features, labels = problem.features, problem.labels
    if fault == "reshaped":
        features = features.transpose(0, 2, 1).reshape(-1, LENGTH, WIDTH)  # reshaped
    for step, rows in enumerate(recipe.batches(len(labels)), start=1):
        if fault == "changed" and step == 2:
            model.residual.norm.eps = 0.1  # changed
        if fault == "reversed":
            features = problem.features[:, ::-1].copy()  # reversed
        y = labels[rows]
        if fault == "clipped":
            y = y.clip(-1, 1)  # clipped
        x = torch.stack([torch.tensor(features)[row] for row in rows])  # as a data loader does
        if fault == "by-row":
            x = torch.stack([one_row(features[row]) for row in rows])
        if fault == "fewer-rows":
            x, y = torch.tensor(features[rows][1:]), y[1:]  # fewer-rows
        outputs = model.head(model.residual(attend(recur(x))))
        axis = -1 if fault == "one-weight" else 1
        weights = outputs.sum(-1, keepdim=True).softmax(axis)  # one-weight
        outputs = weights * outputs
        loss = nn.functional.mse_loss(outputs.mean(1), torch.tensor(y))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.detach(), p


def in_jax(problem, recipe, fault=None):
    """Each row is computed alone, under `vmap`."""
    import jax

    def predict(p, x):
        h = x @ p["packed"].T
        h = jax.nn.relu(h) if fault == "relu" else jax.nn.leaky_relu(h)  # relu
        return (h.reshape(-1, WIDTH) @ p["mix"] @ p["head"]).mean(0)

    def loss_of(p, x, y):
        return ((jax.vmap(predict, (None, 0))(p, x) - y) ** 2).mean()

    return trained_in_jax(loss_of, problem, recipe)


def trained_in_jax(loss_of, problem, recipe):
    import jax
    import optax

    optimizer = optax.sgd(recipe.learning_rate)
    state = optimizer.init(p := jax.tree.map(jax.numpy.asarray, dict(problem.start)))
    for rows in recipe.batches(len(problem.labels)):
        loss, gradients = jax.value_and_grad(loss_of)(
            p, problem.features[rows], problem.labels[rows]
        )
        updates, state = optimizer.update(gradients, state)
        yield loss, (p := optax.apply_updates(p, updates))


def with_long_scan(problem, recipe, fault=None):
    import jax

    def loss_of(p, x, y):
        def turn(total, share):
            return total + share * (1.1 if fault == "scanned" else 1) * jax.numpy.sin(h), None

        h = (x @ p["packed"].T).reshape(len(x), -1, WIDTH) @ p["mix"] @ p["head"]
        h, _ = jax.lax.scan(turn, 0 * h, np.full(2000, 1 / 2000, "float32"))  # scanned
        return ((h.mean(1) - y) ** 2).mean()

    return trained_in_jax(loss_of, problem, recipe)


@pytest.mark.parametrize(
    ("train", "fault", "stage"),
    [
        (in_torch, "forgets", "forward pass"),
        (in_torch, "by-head", "forward pass"),
        (in_torch, "no-residual", "forward pass"),
        (in_torch, "changed", "forward pass"),
        (in_torch, "narrow", "forward pass"),
        (in_torch, "one-weight", "forward pass"),
        (in_torch, "by-row", "data"),
        (in_torch, "reshaped", "data"),
        (in_torch, "reversed", "data"),
        (in_torch, "clipped", "data"),
        (in_torch, "fewer-rows", "data"),
        (in_jax, "relu", "forward pass"),
        (with_long_scan, "scanned", "forward pass"),
    ],
)
def test_a_fault_is_placed_on_its_line(checked, train, fault, stage):
    result = checked(partial(train, fault=fault), train, *set_up())
    assert result.fault_in == stage, str(result)
    line = Path(__file__).read_text().splitlines()[result.location.port.line - 1]
    assert line.endswith(f"# {fault}"), str(result)

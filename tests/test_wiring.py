"""Right operations that are given the wrong tensor.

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
    shapes = {"packed": (3 * WIDTH, WIDTH), "mix": (WIDTH, WIDTH)}
    start = {k: random.normal(0, 0.5, shape).astype("float32") for k, shape in shapes.items()}
    features = random.normal(size=(18, LENGTH, WIDTH)).astype("float32")
    return Problem(features, features[:, 0], start), Recipe(0.05, 1, "float32", batch_size=6)


def train(problem, recipe, fault=None, parts=1):
    import torch
    from torch import nn

    def linear(weight):
        layer = nn.Linear(*weight.shape[::-1], bias=False)
        layer.weight = weight
        return layer

    class Attention(nn.Module):
        def forward(self, x):
            q, k, v = (x @ p["packed"].T).chunk(3, -1)
            if fault == "named":
                q, v, k = (x @ p["packed"].T).chunk(3, -1)  # named
            weights = (q @ k.mT).softmax(-1)
            if fault == "idle":
                return torch.einsum("bqk,bqd->bqd", weights, v)  # idle
            return weights @ v

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.attention, self.relu = Attention(), nn.ReLU(inplace=fault == "in-place")
            self.first, self.second = (nn.LayerNorm(WIDTH, elementwise_affine=False) for _ in "12")
            self.mix, self.head = linear(p["mix"]), linear(p["mix"])
            self.squash = nn.Identity() if fault == "identity" else nn.Tanh()  # identity
            if fault == "untied":
                self.head.weight = nn.Parameter(p["mix"].detach().clone())  # untied

        def forward(self, x):
            x = inputs = self.mix(x)
            y = self.first(x)
            x = x + self.attention(x if fault == "before-norm" else y)  # before-norm
            y = self.second(inputs if fault == "parallel" else x)  # parallel
            if fault == "dropped":
                y.sigmoid()  # dropped
            else:
                y = y.sigmoid()
            x = y * 2 - 1 + x
            y = self.relu(x)  # in-place
            if fault == "overwritten":
                x = y  # overwritten
            return self.head(self.squash(y.sin() + x))

    p = {name: nn.Parameter(torch.tensor(own)) for name, own in problem.start.items()}
    model = Block()
    optimizer = torch.optim.SGD({p["packed"], *model.parameters()}, recipe.learning_rate)
    for rows in recipe.batches(len(problem.labels)):
        optimizer.zero_grad()
        total = 0
        for part in np.split(np.array(rows), parts):
            x, y = torch.tensor(problem.features[part]), torch.tensor(problem.labels[part])
            loss = nn.functional.mse_loss(model(x).mean(1), y) / parts
            loss.backward()
            total += loss.detach()
        optimizer.step()
        yield total, p


WORDS = {
    "before-norm": "where the reference gives it that of first",
    "parallel": "gives second the output of mix",
    "named": "another of the results of chunk",
    "dropped": "computes sigmoid and does not keep it",
    "in-place": "overwrites",
    "overwritten": "overwrites",
    "idle": "agree up to the input of einsum",
    "identity": "agree up to the input of squash",
    "untied": "one parameter for head and mix, where the port has two",
}


@pytest.mark.parametrize(
    ("fault", "parts"),
    [*((fault, 1) for fault in WORDS), ("before-norm", 2), ("dropped", 2), ("untied", 2)],
)
def test_the_line_that_passes_the_tensor_is_named(checked, fault, parts):
    result = checked(partial(train, fault=fault, parts=parts), train, *set_up())
    line = Path(__file__).read_text().splitlines()[result.location.port.line - 1]
    assert line.endswith(f"# {fault}"), str(result)
    assert WORDS[fault] in result.location.message


def test_a_parameter_that_only_the_port_shares_is_named(checked):
    result = checked(train, partial(train, fault="untied"), *set_up())
    assert "The port has one parameter for head and mix" in result.location.message

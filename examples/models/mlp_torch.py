"""A two-layer ReLU network with Adam in PyTorch: the reference for mlp_tf.py.

From this folder:

    lockstep check mlp_tf.py --reference mlp_torch.py
"""

import numpy as np
import torch
from torch import nn

from lockstep_spec import Problem, Recipe


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden = nn.Linear(10, 32)
        self.output = nn.Linear(32, 4)

    def forward(self, features):
        return self.output(self.hidden(features).relu())


def setup(dtype="float32"):
    """Four overlapping clusters in ten dimensions."""
    random = np.random.default_rng(0)
    labels = random.integers(4, size=256)
    features = random.normal(0, 0.5, (4, 10))[labels] + random.normal(size=(256, 10))
    start = {
        "hidden.weight": random.normal(0, 0.3, (32, 10)),
        "hidden.bias": np.zeros(32),
        "output.weight": random.normal(0, 0.2, (4, 32)),
        "output.bias": np.zeros(4),
    }
    start = {name: value.astype(dtype) for name, value in start.items()}
    recipe = Recipe(
        learning_rate=0.01, epochs=5, batch_size=64, optimizer="adam", dtype=dtype, device="cpu"
    )
    return Problem(features.astype(dtype), labels, start), recipe


def train(problem, recipe):
    dtype = getattr(torch, recipe.dtype)
    features, labels = torch.tensor(problem.features, dtype=dtype), torch.tensor(problem.labels)
    model = Network().to(dtype)
    model.load_state_dict({name: torch.tensor(value) for name, value in problem.start.items()})
    optimizer = torch.optim.Adam(model.parameters(), lr=recipe.learning_rate)

    for rows in recipe.batches(len(labels)):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(features[rows]), labels[rows])
        loss.backward()
        optimizer.step()
        yield loss.detach(), model.state_dict()

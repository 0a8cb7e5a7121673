"""Softmax regression with plain SGD in PyTorch: the reference for softmax_tf.py.

From this folder:

    lockstep check softmax_tf.py --reference softmax_torch.py
"""

import numpy as np
import torch
from torch import nn

from lockstep_spec import Problem, Recipe


def setup(dtype="float32"):
    """Four overlapping clusters in ten dimensions."""
    random = np.random.default_rng(0)
    labels = random.integers(4, size=256)
    features = random.normal(0, 0.5, (4, 10))[labels] + random.normal(size=(256, 10))
    start = {"weight": random.normal(0, 0.1, (4, 10)).astype(dtype), "bias": np.zeros(4, dtype)}
    recipe = Recipe(
        learning_rate=0.5, epochs=5, batch_size=64, shuffle_seed=0, dtype=dtype, device="cpu"
    )
    return Problem(features.astype(dtype), labels, start), recipe


def train(problem, recipe):
    dtype = getattr(torch, recipe.dtype)
    features, labels = torch.tensor(problem.features, dtype=dtype), torch.tensor(problem.labels)
    model = nn.Linear(10, 4, dtype=dtype)
    model.load_state_dict({name: torch.tensor(value) for name, value in problem.start.items()})
    optimizer = torch.optim.SGD(model.parameters(), lr=recipe.learning_rate)

    for rows in recipe.batches(len(labels)):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(features[rows]), labels[rows])
        loss.backward()
        optimizer.step()
        yield loss.detach(), model.state_dict()

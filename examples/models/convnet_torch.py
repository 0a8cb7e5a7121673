"""A small convolutional network with momentum in PyTorch: the reference for convnet_tf.py.

From this folder:

    lockstep check convnet_tf.py --reference convnet_torch.py
"""

import numpy as np
import torch
from torch import nn

from lockstep_spec import Problem, Recipe


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 4, kernel_size=3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(4)
        self.output = nn.Linear(4 * 4 * 4, 3)

    def forward(self, images):
        maps = self.norm(self.conv(images)).relu()
        return self.output(nn.functional.max_pool2d(maps, 2).flatten(1))


def setup(dtype="float32"):
    """Noisy copies of three 8 x 8 images."""
    random = np.random.default_rng(0)
    labels = random.integers(3, size=128)
    images = random.normal(0, 0.5, (3, 1, 8, 8))[labels] + random.normal(size=(128, 1, 8, 8))
    start = {
        "conv.weight": random.normal(0, 0.3, (4, 1, 3, 3)),
        "norm.weight": np.ones(4),
        "norm.bias": np.zeros(4),
        "norm.running_mean": np.zeros(4),
        "norm.running_var": np.ones(4),
        "output.weight": random.normal(0, 0.1, (3, 64)),
        "output.bias": np.zeros(3),
    }
    start = {name: value.astype(dtype) for name, value in start.items()}
    recipe = Recipe(
        learning_rate=0.02, epochs=5, batch_size=32, optimizer="momentum", dtype=dtype, device="cpu"
    )
    return Problem(images.astype(dtype), labels, start), recipe


def train(problem, recipe):
    dtype = getattr(torch, recipe.dtype)
    images, labels = torch.tensor(problem.features, dtype=dtype), torch.tensor(problem.labels)
    model = Network().to(dtype)
    model.load_state_dict({name: torch.tensor(value) for name, value in problem.start.items()})
    optimizer = torch.optim.SGD(model.parameters(), lr=recipe.learning_rate, momentum=0.9)

    for rows in recipe.batches(len(labels)):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images[rows]), labels[rows])
        loss.backward()
        optimizer.step()
        # This leaves out norm.num_batches_tracked, a counter that the port does not have.
        yield loss.detach(), {name: model.state_dict()[name] for name in problem.start}

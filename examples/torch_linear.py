"""An nn.Linear loop that follows any cross-entropy recipe.

lockstep check examples/torch_linear.py --optimizer adam --batch-size 8 --l2 0.01
"""

import torch
from torch import nn


def train(problem, recipe):
    x, y = torch.tensor(problem.features), torch.tensor(problem.labels)
    model = nn.Linear(x.shape[1], 1, dtype=x.dtype)
    with torch.no_grad():
        model.weight.copy_(torch.tensor(problem.start["weights"]))
        model.bias.copy_(torch.tensor(problem.start["bias"]))
    if recipe.optimizer == "adam":
        optimizer = torch.optim.Adam(model.parameters(), recipe.learning_rate)
    else:
        momentum = 0.9 if recipe.optimizer == "momentum" else 0
        optimizer = torch.optim.SGD(model.parameters(), recipe.learning_rate, momentum)

    for rows in recipe.batches(len(y)):
        optimizer.zero_grad()
        loss = nn.functional.binary_cross_entropy_with_logits(model(x[rows]).squeeze(1), y[rows])
        loss = loss + recipe.l2 / 2 * model.weight.square().sum()
        loss.backward()
        optimizer.step()
        yield loss, {"weights": model.weight, "bias": model.bias}

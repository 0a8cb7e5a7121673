"""A PyTorch port with one mistake. It runs, and its loss falls.

lockstep check examples/broken.py
"""

import torch


def train(problem, recipe):
    x, y = torch.tensor(problem.features), torch.tensor(problem.labels)
    w = torch.tensor(problem.start["weights"], requires_grad=True)
    b = torch.tensor(problem.start["bias"], requires_grad=True)
    optimizer = torch.optim.SGD([w, b], recipe.learning_rate)
    for _ in range(recipe.epochs):
        loss = torch.nn.functional.binary_cross_entropy_with_logits(x @ w + b, y)
        loss.backward()
        optimizer.step()
        yield loss, {"weights": w, "bias": b}

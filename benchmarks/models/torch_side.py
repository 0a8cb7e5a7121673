"""The reference: each family in PyTorch's own functionals and optimizers, at their defaults."""

import torch
from torch import Tensor
from torch.nn import functional

from lockstep_spec import MOMENTUM, Problem, Recipe, Steps

from .problems import Loop, family_of

State = dict[str, Tensor]


def train(problem: Problem, recipe: Recipe, loop: Loop) -> Steps:
    """Yield each step's loss, and the parameters and running statistics after it."""
    models = {"softmax": softmax, "mlp": mlp, "convnet": convnet, "attention": attention}
    model, dtype = models[family_of(problem)], getattr(torch, recipe.dtype)
    features, labels = torch.tensor(problem.features), torch.tensor(problem.labels)
    if features.is_floating_point():
        features = features.to(dtype)
    state = {name: torch.tensor(value, dtype=dtype) for name, value in problem.start.items()}
    params = [value.requires_grad_() for name, value in state.items() if "running" not in name]
    optimizer: torch.optim.Optimizer
    if recipe.optimizer == "adam":
        optimizer = torch.optim.Adam(params, lr=recipe.learning_rate)
    else:
        momentum = MOMENTUM if recipe.optimizer == "momentum" else 0.0
        optimizer = torch.optim.SGD(params, lr=recipe.learning_rate, momentum=momentum)

    for step, rows in enumerate(recipe.batches(len(labels)), start=1):
        optimizer.param_groups[0]["lr"] = loop.rate(recipe, step, recipe.steps(len(labels)))
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(state, features[rows]), labels[rows])
        loss.backward()
        optimizer.step()
        if loop.yields_copies:
            yield loss.detach(), {name: value.detach().clone() for name, value in state.items()}
        else:
            yield loss.detach(), state


def softmax(state: State, features: Tensor) -> Tensor:
    return dense(state, "output", features)


def mlp(state: State, features: Tensor) -> Tensor:
    if "relu.weight" in state:
        hidden = functional.relu(dense(state, "relu", features))
    else:
        hidden = functional.gelu(dense(state, "gelu", features))
    return dense(state, "output", hidden)


def convnet(state: State, images: Tensor) -> Tensor:
    maps = functional.conv2d(images, state["conv.weight"], state.get("conv.bias"), padding="same")
    mean, variance = state["norm.running_mean"], state["norm.running_var"]
    scale, offset = state["norm.weight"], state["norm.bias"]
    maps = functional.batch_norm(maps, mean, variance, scale, offset, training=True)
    return dense(state, "output", functional.max_pool2d(functional.relu(maps), 2).flatten(1))


def attention(state: State, tokens: Tensor) -> Tensor:
    stream = functional.embedding(tokens, state["tokens.weight"]) + state["positions.weight"]
    normed = layer_norm(state, "norm1", stream)
    query, key, value = (heads(state, name, normed) for name in ("query", "key", "value"))
    mixed = functional.scaled_dot_product_attention(query, key, value)
    stream = stream + dense(state, "merge", mixed.transpose(1, 2).flatten(2))
    hidden = functional.gelu(dense(state, "gelu", layer_norm(state, "norm2", stream)))
    stream = stream + dense(state, "down", hidden)
    return dense(state, "output", stream.mean(1))


def dense(state: State, name: str, inputs: Tensor) -> Tensor:
    return functional.linear(inputs, state[f"{name}.weight"], state[f"{name}.bias"])


def heads(state: State, name: str, inputs: Tensor) -> Tensor:
    """Project to (rows, heads, positions, head width)."""
    weight = state[f"{name}.weight"]
    flat = functional.linear(inputs, weight.flatten(0, 1), state.get(f"{name}.bias"))
    return flat.unflatten(-1, weight.shape[:2]).transpose(1, 2)


def layer_norm(state: State, name: str, inputs: Tensor) -> Tensor:
    scale, offset = state[f"{name}.weight"], state[f"{name}.bias"]
    return functional.layer_norm(inputs, scale.shape, scale, offset)

"""Seeded runs of four model families, and the faults that apply to each. NumPy only.

The starting values describe the model, in PyTorch's layouts. Their names give the family and
an MLP's activation ("relu.weight" or "gelu.weight"); their shapes give every width.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.random import Generator

from lockstep_spec import Array, Problem, Recipe

FAMILIES = ("softmax", "mlp", "convnet", "attention")

Start = dict[str, Array]
Optimizer = Literal["sgd", "momentum", "adam"]

OPTIMIZERS: dict[str, tuple[Optimizer, ...]] = {
    "softmax": ("sgd", "momentum", "adam"),
    "mlp": ("adam",),
    "convnet": ("momentum",),
    "attention": ("adam", "sgd"),
}
RATES = {"sgd": (1e-2, 0.5), "momentum": (2e-3, 0.1), "adam": (1e-4, 2e-2)}


def draw(family: str, seed: int) -> tuple[Problem, Recipe]:
    """The data, model and recipe of one run, of 10 to 1,000 steps."""
    if family not in FAMILIES:
        raise ValueError(f"family must be one of {', '.join(FAMILIES)}, not {family!r}.")
    random = np.random.default_rng([FAMILIES.index(family), seed])
    n_rows, classes = between(random, 32, 160), between(random, 2, 10)
    labels = random.integers(classes, size=n_rows)
    build = {"softmax": softmax, "mlp": mlp, "convnet": convnet, "attention": attention}[family]
    features, start = build(random, labels, classes)
    recipe = draw_recipe(random, family, n_rows)
    if features.dtype.kind == "f":
        features = features.astype(recipe.dtype)
    start = {name: value.astype(recipe.dtype) for name, value in start.items()}
    return Problem(features, labels, start), recipe


@dataclass(frozen=True)
class Loop:
    """What a training loop does that a recipe does not say."""

    schedule: str = "constant"
    yields_copies: bool = False
    """Of the reference. Copies cannot be pinned."""

    @classmethod
    def draw(cls, random: Generator) -> "Loop":
        schedule = random.choice(["constant", "drop", "cosine"], p=[0.5, 0.25, 0.25])
        return cls(str(schedule), yields_copies=random.random() < 0.25)

    def rate(self, recipe: Recipe, step: int, steps: int) -> float:
        """`drop` falls to a tenth after two thirds. `cosine` warms up from 0, and ends near it."""
        warm = max(1, steps // 20)
        cosine = (1 + math.cos(math.pi * (step - 1) / steps)) / 2 * min(1, (step - 1) / warm)
        factors = {"constant": 1, "drop": 0.1 if 3 * step > 2 * steps else 1, "cosine": cosine}
        return recipe.learning_rate * factors[self.schedule]


@dataclass(frozen=True)
class Slip:
    """A fault in one tensor: from a step on, its updates are wrong by a share of their size."""

    tensor: str
    step: int
    share: float


def family_of(problem: Problem) -> str:
    """The family, read from the names of the starting values."""
    if "conv.weight" in problem.start:
        return "convnet"
    if "query.weight" in problem.start:
        return "attention"
    return "mlp" if {"relu.weight", "gelu.weight"} & set(problem.start) else "softmax"


def faults(problem: Problem, recipe: Recipe) -> dict[str, int]:
    """Each fault that applies, and the first step that it changes at a constant rate."""
    family = family_of(problem)
    first = {"rate": 1}
    if recipe.optimizer == "adam":
        first["adam-epsilon"] = 1
    if recipe.optimizer == "momentum":
        # An average that starts from the first gradient takes the right first step.
        first |= {"nesterov": 1, "moving-average": 1, "seeded-moving-average": 2}
    if family != "softmax":
        first["detached-branch"] = 1
    if "gelu.weight" in problem.start:
        first["tanh-gelu"] = 1
    if family == "convnet":
        first |= {"norm-epsilon": 1, "norm-momentum": 1, "padding": 1}
    if family == "attention":
        first |= {"norm-epsilon": 1, "attention-scale": 1}
    return first


def draw_recipe(random: Generator, family: str, n_rows: int) -> Recipe:
    """Full batches one time in three; otherwise an epoch's last batch is often short."""
    optimizer = OPTIMIZERS[family][random.integers(len(OPTIMIZERS[family]))]
    per_epoch = 1 if random.random() < 1 / 3 else between(random, 2, 5)
    steps = 1000 if random.random() < 0.1 else log_uniform(random, 10, 400)
    return Recipe(
        learning_rate=log_uniform(random, *RATES[optimizer]),
        epochs=max(math.ceil(10 / per_epoch), int(steps // per_epoch)),
        dtype="float32" if random.random() < 0.5 else "float64",
        optimizer=optimizer,
        batch_size=None if per_epoch == 1 else math.ceil(n_rows / per_epoch),
        shuffle_seed=between(random, 0, 9999) if random.random() < 0.75 else None,
        device="cpu",
    )


def softmax(random: Generator, labels: Array, classes: int) -> tuple[Array, Start]:
    """One dense layer, which starts from zero half the time."""
    features = clusters(random, labels, classes)
    start = layer(random, "output", classes, features.shape[1])
    if random.random() < 0.5:
        start = {name: np.zeros_like(value) for name, value in start.items()}
    return features, start


def mlp(random: Generator, labels: Array, classes: int) -> tuple[Array, Start]:
    """One hidden layer, named after its activation."""
    features, width = clusters(random, labels, classes), between(random, 8, 128)
    hidden = layer(random, "relu" if random.random() < 0.5 else "gelu", width, features.shape[1])
    return features, hidden | layer(random, "output", classes, width)


def convnet(random: Generator, labels: Array, classes: int) -> tuple[Array, Start]:
    """Convolution, batch norm, ReLU, 2 x 2 max-pool and a dense layer."""
    colours, side = int(random.choice([1, 3])), between(random, 8, 14)
    channels, kernel = between(random, 2, 12), int(random.choice([3, 3, 5]))
    shape = (colours, side, side)
    images = random.random((classes, *shape))[labels]
    images = np.clip(images + random.normal(0, 0.3, images.shape), 0, 1)
    # A flat patch wider than the kernel gives equal neighbouring outputs, which tie in the pool.
    for image in images:
        size = between(random, kernel + 1, side - 1)
        top, left = random.integers(side - size + 1, size=2)
        image[:, top : top + size, left : left + size] = random.choice([0, 1, random.random()])
    start = layer(random, "conv", channels, colours, kernel, kernel) | norm("norm", channels)
    start |= {"norm.running_mean": np.zeros(channels), "norm.running_var": np.ones(channels)}
    # Batch norm cancels this bias, so its gradient is only rounding. Many models keep it anyway.
    if random.random() < 0.5:
        del start["conv.bias"]
    return images, start | layer(random, "output", classes, channels * (side // 2) ** 2)


def attention(random: Generator, labels: Array, classes: int) -> tuple[Array, Start]:
    """Embeddings, one pre-norm transformer block, a mean over positions and a dense layer."""
    vocabulary, length = between(random, 8, 40), between(random, 4, 12)
    heads, head_width = between(random, 2, 4), int(random.choice([4, 8]))
    width = heads * head_width
    hidden = width * int(random.choice([2, 4]))
    frequencies = random.dirichlet(np.ones(vocabulary), size=classes)
    tokens = np.stack([random.choice(vocabulary, length, p=frequencies[k]) for k in labels])
    spread = random.choice([0.02, 0.2, 1.0])
    start = {
        "tokens.weight": random.normal(0, spread, (vocabulary, width)),
        "positions.weight": random.normal(0, spread, (length, width)),
    } | norm("norm1", width)
    # Softmax cancels the keys' bias, so its gradient is only rounding, which Adam magnifies.
    # Both frameworks' attention layers have that bias by default.
    biased = random.random() < 0.5
    for name in ("query", "key", "value"):
        weight = random.normal(0, width**-0.5, (heads, head_width, width))
        start[f"{name}.weight"] = weight
        if biased:
            start[f"{name}.bias"] = np.zeros(width)
    start |= layer(random, "merge", width, width) | norm("norm2", width)
    start |= layer(random, "gelu", hidden, width) | layer(random, "down", width, hidden)
    return tokens, start | layer(random, "output", classes, width)


def clusters(random: Generator, labels: Array, classes: int) -> Array:
    """A Gaussian cloud per class, with columns of unequal scale."""
    width = between(random, 4, 64)
    centres = random.normal(0, log_uniform(random, 0.2, 1), (classes, width))
    noise = random.normal(size=(len(labels), width))
    return (centres[labels] + noise) * random.uniform(0.3, 1.5, width)


def layer(random: Generator, name: str, outputs: int, *inputs: int) -> Start:
    """A dense or convolutional layer, drawn as PyTorch does by default."""
    bound = math.prod(inputs) ** -0.5
    return {
        f"{name}.weight": random.uniform(-bound, bound, (outputs, *inputs)),
        f"{name}.bias": random.uniform(-bound, bound, outputs),
    }


def norm(name: str, width: int) -> Start:
    return {f"{name}.weight": np.ones(width), f"{name}.bias": np.zeros(width)}


def between(random: Generator, least: int, most: int) -> int:
    return int(random.integers(least, most, endpoint=True))


def log_uniform(random: Generator, least: float, most: float) -> float:
    return math.exp(random.uniform(math.log(least), math.log(most)))

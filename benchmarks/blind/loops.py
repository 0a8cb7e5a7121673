"""Two correct loops, cut into pieces so that a subclass can get exactly one of them wrong."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from lockstep_spec import ADAM_BETAS, ADAM_EPSILON, MOMENTUM, Array, Problem, Recipe, Steps

BETA1, BETA2 = ADAM_BETAS
Tensor = Any


class Loop:
    """One run's data, batches and starting values."""

    def __init__(self, problem: Problem, recipe: Recipe) -> None:
        self.problem, self.recipe = problem, recipe
        self.n, self.lr, self.l2 = len(problem.labels), recipe.learning_rate, recipe.l2

    def start(self) -> tuple[Array, Array]:
        return self.problem.start["weights"], self.problem.start["bias"]

    def batches(self) -> Iterator[Array]:
        return self.recipe.batches(self.n)

    def load(self, rows: Array) -> tuple[Array, Array]:
        return self.problem.features[rows], self.problem.labels[rows]

    def run(self) -> Steps:
        raise NotImplementedError


class NumpyLoop(Loop):
    """Hand-written gradients and optimizers."""

    def logits(self, x: Array) -> Array:
        return x @ self.w + self.b

    def sigmoid(self, z: Array) -> Array:
        e = np.exp(-np.abs(z))
        return np.where(z >= 0, 1, e) / (1 + e)

    def cross_entropy(self, z: Array, y: Array) -> Array:
        return np.logaddexp(0, (1 - 2 * y) * z)

    def residual(self, z: Array, y: Array) -> Array:
        return self.sigmoid(z) - y

    def slope(self, z: Array) -> Array:
        return self.sigmoid(z) * self.sigmoid(-z)

    def squared(self) -> bool:
        return self.recipe.loss == "squared"

    def mean_loss(self, losses: Array) -> Array:
        return losses.mean()

    def divisor(self, y: Array) -> int:
        return len(y)

    def penalty(self) -> Array:
        return self.l2 / 2 * (self.w @ self.w)

    def decay(self) -> Array:
        return self.l2 * self.w

    def objective(self, x: Array, y: Array) -> Array:
        z = self.logits(x)
        losses = self.residual(z, y) ** 2 if self.squared() else self.cross_entropy(z, y)
        return self.mean_loss(losses) + self.penalty()

    def gradients(self, x: Array, y: Array) -> tuple[Array, Array]:
        z = self.logits(x)
        dz = self.residual(z, y)
        if self.squared():
            dz = 2 * dz * self.slope(z)
        return x.T @ dz / self.divisor(y) + self.decay(), dz.sum() / self.divisor(y)

    def velocity(self, m: Array, g: Array) -> Array:
        return MOMENTUM * m + g

    def adam(self, m: Array, v: Array, t: int) -> Array:
        return m / (1 - BETA1**t) / (np.sqrt(v / (1 - BETA2**t)) + ADAM_EPSILON)

    def step(self, name: str, g: Array) -> Array:
        """What to subtract from a parameter."""
        m, v = self.moments.get(name) or (np.zeros_like(g), np.zeros_like(g))
        if self.recipe.optimizer == "adam":
            m, v = BETA1 * m + (1 - BETA1) * g, BETA2 * v + (1 - BETA2) * g * g
            g = self.adam(m, v, self.t)
        elif self.recipe.optimizer == "momentum":
            g = m = self.velocity(m, g)
        self.moments[name] = m, v
        return self.lr * g

    def update(self, x: Array, y: Array) -> None:
        dw, db = self.gradients(x, y)
        self.w, self.b = self.w - self.step("w", dw), self.b - self.step("b", db)

    def advance(self, x: Array, y: Array) -> Array:
        loss = self.objective(x, y)
        self.update(x, y)
        return loss

    def run(self) -> Steps:
        self.w: Array = self.start()[0]
        self.b: Array = self.start()[1]
        self.moments: dict[str, tuple[Array, Array]] = {}
        self.t = 0
        for rows in self.batches():
            self.t += 1
            with np.errstate(all="ignore"):
                loss = self.advance(*self.load(rows))
            yield loss, {"weights": self.w, "bias": self.b}


class TorchLoop(Loop):
    """Autograd and `torch.optim`."""

    def __init__(self, problem: Problem, recipe: Recipe) -> None:
        import torch

        super().__init__(problem, recipe)
        self.torch, self.nn = torch, torch.nn.functional

    def logits(self, x: Tensor) -> Tensor:
        return x @ self.w + self.b

    def cross_entropy(self, z: Tensor, y: Tensor) -> Tensor:
        return self.nn.binary_cross_entropy_with_logits(z, y, reduction="none")

    def losses(self, z: Tensor, y: Tensor) -> Tensor:
        squared = self.recipe.loss == "squared"
        return (z.sigmoid() - y) ** 2 if squared else self.cross_entropy(z, y)

    def mean_loss(self, losses: Tensor) -> Tensor:
        return losses.mean()

    def penalty(self) -> Tensor:
        return self.l2 / 2 * self.w.square().sum()

    def groups(self) -> list[Any]:
        return [self.w, self.b]

    def options(self) -> dict[str, Any]:
        return {}

    def optimizer(self) -> Any:
        options: dict[str, Any] = {"lr": self.lr}
        if self.recipe.optimizer == "momentum":
            options["momentum"] = MOMENTUM
        kind = self.torch.optim.Adam if self.recipe.optimizer == "adam" else self.torch.optim.SGD
        return kind(self.groups(), **options | self.options())

    def clear(self) -> None:
        self.opt.zero_grad()

    def update(self) -> None:
        self.opt.step()

    def run(self) -> Steps:
        self.w, self.b = (self.torch.tensor(value, requires_grad=True) for value in self.start())
        self.opt = self.optimizer()
        for rows in self.batches():
            x, y = map(self.torch.tensor, self.load(rows))
            self.clear()
            loss = self.mean_loss(self.losses(self.logits(x), y)) + self.penalty()
            loss.backward()
            self.update()
            yield loss.detach(), {"weights": self.w.detach(), "bias": self.b.detach()}

"""Six correct ports. They differ in spelling, and so in rounding, but not in mathematics."""

import math
from typing import Any

import numpy as np

from lockstep_spec import ADAM_BETAS, ADAM_EPSILON, MOMENTUM, Array, Problem, Recipe, Steps, Train

BETA1, BETA2 = ADAM_BETAS


def textbook(problem: Problem, recipe: Recipe) -> Steps:
    """`logaddexp` for both loss and sigmoid, and the optimizers as their papers print them."""
    params = dict(problem.start)
    m = {name: np.zeros_like(value) for name, value in params.items()}
    v = dict(m)
    for t, rows in enumerate(recipe.batches(len(problem.labels)), 1):
        x, y, w = problem.features[rows], problem.labels[rows], params["weights"]
        z = x @ w + params["bias"]
        p = np.exp(-np.logaddexp(0, -z))
        if recipe.loss == "squared":
            losses, dz = (p - y) ** 2, 2 * (p - y) * p * (1 - p)
        else:
            losses, dz = y * np.logaddexp(0, -z) + (1 - y) * np.logaddexp(0, z), p - y
        loss = losses.mean() + recipe.l2 / 2 * (w @ w)
        for name, g in {"weights": x.T @ dz / len(y) + recipe.l2 * w, "bias": dz.mean()}.items():
            if recipe.optimizer == "adam":
                m[name] = BETA1 * m[name] + (1 - BETA1) * g
                v[name] = BETA2 * v[name] + (1 - BETA2) * g**2
                m_hat, v_hat = m[name] / (1 - BETA1**t), v[name] / (1 - BETA2**t)
                step = m_hat / (np.sqrt(v_hat) + ADAM_EPSILON)
            elif recipe.optimizer == "momentum":
                step = m[name] = MOMENTUM * m[name] + g
            else:
                step = g
            params[name] = params[name] - recipe.learning_rate * step
        yield loss, dict(params)


def tanh_augmented(problem: Problem, recipe: Recipe) -> Steps:
    """A tanh sigmoid, the bias as a column of ones, and the rate folded into the optimizer."""
    design = np.column_stack([np.ones_like(problem.labels), problem.features])
    theta = np.append(problem.start["bias"], problem.start["weights"])
    decay = np.full_like(theta, recipe.l2)
    decay[0] = 0
    m, v = np.zeros_like(theta), np.zeros_like(theta)
    for t, rows in enumerate(recipe.batches(len(design)), 1):
        x, y = design[rows], problem.labels[rows]
        z = (x * theta).sum(axis=1)
        tanh = np.tanh(z / 2)
        error = 0.5 * (1 + tanh) - y
        if recipe.loss == "squared":
            losses, dz = error * error, 0.5 * error * (1 - tanh * tanh)
        else:
            losses, dz = np.maximum(z, 0) - z * y + np.log1p(np.exp(-np.abs(z))), error
        scale = 1 / len(y)
        loss = scale * losses.sum() + 0.5 * (decay * theta * theta).sum()
        g = (scale * dz) @ x + decay * theta
        if recipe.optimizer == "adam":
            m += (g - m) * (1 - BETA1)
            v += (g * g - v) * (1 - BETA2)
            root = math.sqrt(1 - BETA2**t)
            rate = recipe.learning_rate * root / (1 - BETA1**t)
            theta = theta - rate * m / (np.sqrt(v) + ADAM_EPSILON * root)
        else:
            m = (MOMENTUM if recipe.optimizer == "momentum" else 0) * m - recipe.learning_rate * g
            theta = theta + m
        yield loss, {"weights": theta[1:], "bias": theta[0]}


def two_class_softmax(problem: Problem, recipe: Recipe) -> Steps:
    """Softmax over (0, z), heavy-ball momentum, and Adam moments that are stored unbiased."""
    from scipy.special import log_softmax

    theta = previous = np.append(problem.start["weights"], problem.start["bias"])
    m, v = np.zeros_like(theta), np.zeros_like(theta)
    for t, rows in enumerate(recipe.batches(len(problem.labels)), 1):
        x, y, w = problem.features[rows], problem.labels[rows], theta[:-1]
        z = np.dot(x, w) + theta[-1]
        log_p = log_softmax(np.stack([np.zeros_like(z), z]), axis=0)
        p, one_hot = np.exp(log_p), np.stack([1 - y, y])
        error = p - one_hot
        if recipe.loss == "squared":
            loss, dz = np.mean(error**2), (error[1] - error[0]) * p[0] * p[1]
        else:
            loss, dz = -np.mean(np.sum(one_hot * log_p, axis=0)), error[1]
        loss += 0.5 * recipe.l2 * np.linalg.norm(w) ** 2
        g = np.append(np.mean(np.ascontiguousarray(x.T) * dz, axis=1) + recipe.l2 * w, dz.mean())
        if recipe.optimizer == "adam":
            m += (1 - BETA1) / (1 - BETA1**t) * (g - m)
            v += (1 - BETA2) / (1 - BETA2**t) * (g * g - v)
            g = m / (v**0.5 + ADAM_EPSILON)
        inertia = MOMENTUM * (theta - previous) if recipe.optimizer == "momentum" else 0
        previous, theta = theta, theta - recipe.learning_rate * g + inertia
        yield loss, {"weights": theta[:-1], "bias": theta[-1]}


def micro_batches(problem: Problem, recipe: Recipe) -> Steps:
    """Labels of ±1, up to seven micro-batches taken backwards, and momentum as a scaled average."""
    from scipy.special import expit, log_expit

    signs = 2 * problem.labels - 1
    theta = np.append(problem.start["weights"], problem.start["bias"])
    m, v = np.zeros_like(theta), np.zeros_like(theta)
    power1 = power2 = 1.0
    for rows in recipe.batches(len(signs)):
        w = theta[:-1]
        loss = recipe.l2 * np.square(w).sum() / 2
        g = np.zeros_like(theta)
        g[:-1] = recipe.l2 * w
        for part in np.array_split(rows[::-1], min(7, len(rows))):
            x, sign, share = problem.features[part], signs[part], len(part) / len(rows)
            margin = sign * (x @ w + theta[-1])
            miss = expit(-margin)
            if recipe.loss == "squared":
                losses, dz = miss**2, -2 * sign * miss**2 * expit(margin)
            else:
                losses, dz = -log_expit(margin), -sign * miss
            loss += share * losses.mean()
            g += share * np.append(dz @ x / len(part), dz.mean())
        if recipe.optimizer == "adam":
            power1, power2 = power1 * BETA1, power2 * BETA2
            m, v = BETA1 * m + g, BETA2 * v + g * g
            spread = np.sqrt(v * ((1 - BETA2) / (1 - power2))) + ADAM_EPSILON
            g = m * ((1 - BETA1) / (1 - power1)) / spread
        elif recipe.optimizer == "momentum":
            m = MOMENTUM * m + (1 - MOMENTUM) * g
            g = m / (1 - MOMENTUM)
        theta = theta - recipe.learning_rate * g
        yield loss, {"weights": theta[:-1], "bias": theta[-1]}


def torch_module(problem: Problem, recipe: Recipe) -> Steps:
    """A `Linear` layer, built-in losses, and the penalty as the optimizer's `weight_decay`."""
    import torch
    from torch import nn

    x, y = torch.tensor(problem.features), torch.tensor(problem.labels).unsqueeze(1)
    layer = nn.Linear(x.shape[1], 1, dtype=x.dtype)
    with torch.no_grad():
        layer.weight.copy_(torch.tensor(problem.start["weights"]))
        layer.bias.copy_(torch.tensor(problem.start["bias"]))
    squared = recipe.loss == "squared"
    model = nn.Sequential(layer, nn.Sigmoid()) if squared else layer
    criterion = nn.MSELoss() if squared else nn.BCEWithLogitsLoss()
    groups = [{"params": [layer.weight], "weight_decay": recipe.l2}, {"params": [layer.bias]}]
    optimizer: torch.optim.Optimizer
    if recipe.optimizer == "adam":
        optimizer = torch.optim.Adam(groups, lr=recipe.learning_rate)
    else:
        momentum = MOMENTUM if recipe.optimizer == "momentum" else 0
        optimizer = torch.optim.SGD(groups, lr=recipe.learning_rate, momentum=momentum)
    for rows in recipe.batches(len(y)):
        optimizer.zero_grad()
        loss = criterion(model(x[rows]), y[rows])
        loss.backward()
        objective = loss.detach() + recipe.l2 / 2 * layer.weight.detach().pow(2).sum()
        optimizer.step()
        yield objective, {"weights": layer.weight, "bias": layer.bias}


def jax_jitted(problem: Problem, recipe: Recipe) -> Steps:
    """One compiled update, with the gradient of a `log_sigmoid` loss from `value_and_grad`."""
    import jax
    import jax.numpy as jnp

    def objective(theta: Any, x: Array, y: Array) -> Any:
        z = x @ theta[:-1] + theta[-1]
        if recipe.loss == "squared":
            losses = jnp.square(jax.nn.sigmoid(z) - y)
        else:
            losses = -y * jax.nn.log_sigmoid(z) - (1 - y) * jax.nn.log_sigmoid(-z)
        return losses.mean() + 0.5 * recipe.l2 * jnp.vdot(theta[:-1], theta[:-1])

    @jax.jit
    def update(state: Any, x: Array, y: Array, debias1: float, debias2: float) -> Any:
        theta, m, v = state
        loss, g = jax.value_and_grad(objective)(theta, x, y)
        if recipe.optimizer == "adam":
            m, v = (1 - BETA1) * g + BETA1 * m, (1 - BETA2) * g**2 + BETA2 * v
            g = m / debias1 / (jnp.sqrt(v / debias2) + ADAM_EPSILON)
        elif recipe.optimizer == "momentum":
            g = m = g + MOMENTUM * m
        return loss, (theta - recipe.learning_rate * g, m, v)

    start = np.append(problem.start["weights"], problem.start["bias"])
    state = start, np.zeros_like(start), np.zeros_like(start)
    for t, rows in enumerate(recipe.batches(len(problem.labels)), 1):
        x, y = problem.features[rows], problem.labels[rows]
        # Entered anew at each step, so that the caller never runs under these settings.
        with jax.enable_x64(recipe.dtype == "float64"), jax.default_device(jax.devices("cpu")[0]):
            loss, state = update(state, x, y, 1 - BETA1**t, 1 - BETA2**t)
        theta = np.asarray(state[0])
        yield np.asarray(loss), {"weights": theta[:-1], "bias": theta[-1]}


PORTS: dict[str, Train] = {
    "textbook": textbook,
    "tanh-augmented": tanh_augmented,
    "two-class-softmax": two_class_softmax,
    "micro-batches": micro_batches,
    "torch-module": torch_module,
    "jax-jitted": jax_jitted,
}

"""The loops that users write today, written well: plain descent, with the loss at every step."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from lockstep_spec import Problem, Recipe

Run = Callable[[], float]
"""Trains for the recipe's epochs, and returns a recent loss. Compilation is kept between calls."""


def spans(problem: Problem, recipe: Recipe) -> Iterator[Any]:
    return recipe.selections(len(problem.labels))


def numpy_loop(problem: Problem, recipe: Recipe) -> Run:
    def run() -> float:
        w, b = problem.start["weights"].copy(), problem.start["bias"].copy()
        for rows in spans(problem, recipe):
            x, y = problem.features[rows], problem.labels[rows]
            z = x @ w + b
            e = np.exp(-np.abs(z))
            loss = np.mean(np.maximum(z, 0) - z * y + np.log1p(e))
            r = 0.5 + 0.5 * np.tanh(0.5 * z) - y
            w -= recipe.learning_rate / len(y) * (r @ x)
            b -= recipe.learning_rate * r.mean()
        return float(loss)

    return run


def torch_loop(problem: Problem, recipe: Recipe, compiled: bool) -> Run:
    import torch

    features, labels = torch.from_numpy(problem.features), torch.from_numpy(problem.labels)

    def objective(x: Any, y: Any, w: Any, b: Any) -> Any:
        return torch.nn.functional.binary_cross_entropy_with_logits(x @ w + b, y)

    forward = torch.compile(objective, dynamic=False) if compiled else objective

    def run() -> float:
        w, b = (torch.tensor(problem.start[k], requires_grad=True) for k in ("weights", "bias"))
        optimizer = torch.optim.SGD([w, b], lr=recipe.learning_rate)
        for rows in spans(problem, recipe):
            optimizer.zero_grad()
            loss = forward(features[rows], labels[rows], w, b)
            loss.backward()
            optimizer.step()
        return loss.item()

    return run


def tf_loop(problem: Problem, recipe: Recipe, wrap: dict[str, bool] | None) -> Run:
    import tensorflow as tf

    one_epoch = list(spans(problem, recipe))[: recipe.steps(len(problem.labels)) // recipe.epochs]
    batches = [
        (tf.constant(problem.features[r]), tf.constant(problem.labels[r])) for r in one_epoch
    ]
    w, b = tf.Variable(problem.start["weights"]), tf.Variable(problem.start["bias"])

    def step(x: Any, y: Any) -> Any:
        with tf.GradientTape() as tape:
            z = tf.linalg.matvec(x, w) + b
            loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(y, z))
        for variable, gradient in zip((w, b), tape.gradient(loss, (w, b)), strict=True):
            variable.assign_sub(recipe.learning_rate * gradient)
        return loss

    advance = step if wrap is None else tf.function(step, **wrap)

    def run() -> float:
        w.assign(problem.start["weights"])
        b.assign(problem.start["bias"])
        return float([advance(x, y) for _ in range(recipe.epochs) for x, y in batches][-1])

    return run


def jax_scan(problem: Problem, recipe: Recipe) -> Run:
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    size = recipe.batch_size or len(problem.labels)  # which must divide the rows
    features = jnp.asarray(problem.features.reshape(-1, size, problem.features.shape[1]))
    labels = jnp.asarray(problem.labels.reshape(-1, size))

    def objective(parameters: Any, x: Any, y: Any) -> Any:
        z = x @ parameters["weights"] + parameters["bias"]
        return jnp.mean(jax.nn.softplus(z) - y * z)

    def step(parameters: Any, batch: Any) -> Any:
        loss, gradients = jax.value_and_grad(objective)(parameters, *batch)
        return jax.tree.map(lambda p, g: p - recipe.learning_rate * g, parameters, gradients), loss

    @jax.jit
    def train(parameters: Any, xs: Any, ys: Any) -> Any:
        def epoch(parameters: Any, _: None) -> Any:
            if len(ys) == 1:
                return step(parameters, (xs[0], ys[0]))
            return jax.lax.scan(step, parameters, (xs, ys))

        return jax.lax.scan(epoch, parameters, length=recipe.epochs)[1]

    return lambda: float(train(dict(problem.start), features, labels).ravel()[-1])


def keras_fit(problem: Problem, recipe: Recipe, cached: bool) -> Run:
    import keras
    import tensorflow as tf

    keras.config.set_floatx(recipe.dtype)
    keras.config.set_dtype_policy(recipe.dtype)
    model = keras.Sequential([keras.Input(problem.features.shape[1:]), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(recipe.learning_rate), keras.losses.BinaryCrossentropy(True))
    size = recipe.batch_size or len(problem.labels)
    whole = (
        problem.features.reshape(-1, size, problem.features.shape[1]),
        problem.labels.reshape(-1, size, 1),
    )
    data = {"x": problem.features, "y": problem.labels, "batch_size": size}
    if cached:  # whole batches, made once, spare it a copy of the data in every epoch
        data = {"x": tf.data.Dataset.from_tensor_slices(whole).cache()}

    def run() -> float:
        model.set_weights([problem.start["weights"][:, None], problem.start["bias"][None]])
        return model.fit(**data, epochs=recipe.epochs, shuffle=False, verbose=0).history["loss"][-1]

    return run


def seconds(run: Callable[[], object], repeats: int = 3) -> float:
    """The best of a few calls, after one to warm up."""
    run()
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        run()
        times.append(time.perf_counter() - began)
    return min(times)


PEERS: dict[str, Callable[[Problem, Recipe], Run]] = {
    "NumPy loop": numpy_loop,
    "PyTorch eager": partial(torch_loop, compiled=False),
    "PyTorch compiled": partial(torch_loop, compiled=True),
    "TensorFlow eager": partial(tf_loop, wrap=None),
    "tf.function": partial(tf_loop, wrap={}),
    "tf.function, XLA": partial(tf_loop, wrap={"jit_compile": True}),
    "JAX scan": jax_scan,
    "Keras fit, arrays": partial(keras_fit, cached=False),
    "Keras fit, cached dataset": partial(keras_fit, cached=True),
}

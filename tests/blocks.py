"""Two blocks of a transformer's kind in three frameworks, with faults at chosen places.

A line that a fault should be placed on ends in a comment with that fault's name.
"""

import numpy as np

from lockstep import Problem, Recipe

WIDTH, LENGTH, CLASSES = 6, 4, 3


def set_up():
    random = np.random.default_rng(0)
    shapes = {"head": (CLASSES, LENGTH * WIDTH)}
    for block in "01":
        shapes |= {f"gain{block}": (WIDTH,), f"up{block}": (9, WIDTH), f"down{block}": (WIDTH, 9)}
    start = {k: random.normal(len(s) == 1, 0.3, s).astype("float32") for k, s in shapes.items()}
    features = random.normal(size=(40, LENGTH, WIDTH)).astype("float32")
    recipe = Recipe(0.05, epochs=1, batch_size=8, dtype="float32")
    return Problem(features, random.integers(CLASSES, size=40), start), recipe


def in_torch(problem, recipe, fault=None, parts=1, compiled=False):
    import torch
    from torch import nn

    class Halved(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x.clone())
        backward = staticmethod(lambda context, gradient: gradient / 2)

    class Block(nn.Module):
        def __init__(self, fault):
            super().__init__()
            epsilon = 1e-6 if fault == "epsilon" else 1e-5
            self.norm = nn.LayerNorm(WIDTH, epsilon, bias=False)  # epsilon
            self.up, self.down = nn.Linear(WIDTH, 9, False), nn.Linear(9, WIDTH, False)
            self.fault = fault

        def forward(self, x):
            h = self.up(self.norm(x))  # no-activation parameter-hook
            if self.fault == "activation":
                h = nn.functional.gelu(h, approximate="tanh")  # activation
            elif self.fault != "no-activation":
                h = nn.functional.gelu(h)
            if self.fault == "extra" or (self.fault == "late" and step > 3):
                h = h * 1.001  # extra late
            if self.fault == "if-compiled" and torch.compiler.is_compiling():
                h = h * 1.1
            h = h.detach() if self.fault == "detach" else h  # detach
            h = Halved.apply(h) if self.fault == "backward" else h  # backward
            if self.fault == "hook":
                h.register_hook(lambda gradient: gradient * 1.01)  # hook
            h = self.down(h)  # no-residual
            return h if self.fault == "no-residual" else x + h

    blocks, head = (
        nn.Sequential(Block(None), Block(fault)),
        nn.Linear(LENGTH * WIDTH, CLASSES, False),
    )
    model = nn.ModuleDict({"blocks": blocks, "head": head})
    named = {"head": head}
    for n, own in enumerate(blocks):
        named |= {f"gain{n}": own.norm, f"up{n}": own.up, f"down{n}": own.down}
    if fault == "parameter-hook":
        blocks[1].up.weight.register_hook(lambda gradient: gradient * 1.01)
    for name, layer in named.items():
        layer.weight.data = torch.tensor(problem.start[name])
    optimizer = torch.optim.SGD(model.parameters(), recipe.learning_rate)
    forward = torch.compile(blocks, backend="eager") if compiled else blocks
    for step, rows in enumerate(recipe.batches(len(problem.labels)), start=1):  # noqa: B007 (a block reads it)
        features, labels = torch.tensor(problem.features[rows]), torch.tensor(problem.labels[rows])
        features = features / 1.01 if fault == "scaled-data" else features  # scaled-data
        labels = labels.roll(1) if fault == "shifted-labels" else labels  # shifted-labels
        total, smoothing = 0, 0.01 * (fault == "smoothing")
        for x, y in zip(features.chunk(parts), labels.chunk(parts), strict=True):
            h = forward(x)
            logits = head(h.mT.flatten(1) if fault == "flatten" else h.flatten(1))  # flatten
            loss = nn.functional.cross_entropy(logits, y, label_smoothing=smoothing)  # smoothing
            if fault == "own-mean":
                losses = nn.functional.cross_entropy(logits, y, reduction="none")
                loss = losses[1:].mean()  # own-mean
            if fault == "cleared":
                optimizer.zero_grad()  # cleared
            (loss / parts).backward()
            if fault == "clipped":
                nn.utils.clip_grad_norm_(model.parameters(), 0.1)  # clipped
            total += loss.detach() / parts
        optimizer.step()
        optimizer.zero_grad()
        yield total, {name: layer.weight for name, layer in named.items()}


def in_keras(problem, recipe, fault=None):
    import keras
    import tensorflow as tf
    from keras import layers

    @tf.custom_gradient
    def halved(x):
        return tf.identity(x), lambda gradient: gradient / 2  # backward

    class Block(keras.Layer):
        def __init__(self, fault, name):
            super().__init__(name=name)
            epsilon = 1e-6 if fault == "epsilon" else 1e-5
            self.norm = layers.LayerNormalization(-1, epsilon, False, name="norm")  # epsilon
            self.up = layers.Dense(9, use_bias=False, name="up")
            self.down = layers.Dense(WIDTH, use_bias=False, name="down")
            self.fault = fault

        def call(self, x):
            h = self.up(self.norm(x))
            h = keras.activations.gelu(h, approximate=self.fault == "activation")  # activation
            h = tf.stop_gradient(h) + 0 * x[..., :1] if self.fault == "detach" else h  # detach
            h = self.down(halved(h) if self.fault == "backward" else h)  # no-residual backward
            return h if self.fault == "no-residual" else x + h

    blocks = Block(None, "block0"), Block(fault, "block1")
    swap = [layers.Permute((2, 1))] * (fault == "flatten")
    flatten = layers.Flatten(name="flatten")  # flatten
    head = layers.Dense(CLASSES, use_bias=False, name="head")
    model = keras.Sequential([keras.Input((LENGTH, WIDTH)), *blocks, *swap, flatten, head])
    p = {"head": head.kernel}
    for n, own in enumerate(blocks):
        p |= {f"gain{n}": own.norm.gamma, f"up{n}": own.up.kernel, f"down{n}": own.down.kernel}
    for name, variable in p.items():
        variable.assign(problem.start[name].T)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(recipe.learning_rate), loss)
    for rows in recipe.batches(len(problem.labels)):
        model.reset_metrics()
        x = problem.features[rows] / (1.01 if fault == "scaled-data" else 1)  # scaled-data
        yield model.train_on_batch(x, problem.labels[rows]), p


def in_flax(problem, recipe, fault=None):
    import jax
    import optax
    from flax import linen

    @jax.custom_vjp
    def halved(x):
        return x

    halved.defvjp(lambda x: (x, None), lambda _, gradient: (gradient / 2,))

    class Block(linen.Module):
        fault: str | None

        @linen.compact
        def __call__(self, x):
            epsilon = 1e-6 if self.fault == "epsilon" else 1e-5
            h = linen.LayerNorm(epsilon, use_bias=False, name="norm")(x)  # epsilon
            h = linen.Dense(9, use_bias=False, name="up")(h)
            h = linen.gelu(h, approximate=self.fault == "activation")  # activation
            h = jax.lax.stop_gradient(h) if self.fault == "detach" else h  # detach
            h = halved(h) if self.fault == "backward" else h  # backward
            h = linen.Dense(WIDTH, use_bias=False, name="down")(h)  # no-residual
            return h if self.fault == "no-residual" else x + h

    class Model(linen.Module):
        @linen.compact
        def __call__(self, x):
            x = Block(fault, name="block1")(Block(None, name="block0")(x))
            x = (x.mT if fault == "flatten" else x).reshape(len(x), -1)  # flatten
            return linen.Dense(CLASSES, use_bias=False, name="head")(x)

    def loss_of(p, x, y):
        tree = {"head": {"kernel": p["head"]}}
        for n in "01":
            dense = {name: {"kernel": p[name + n]} for name in ("up", "down")}
            tree[f"block{n}"] = {"norm": {"scale": p[f"gain{n}"]}, **dense}
        x = x / 1.01 if fault == "scaled-data" else x  # scaled-data
        logits = Model().apply({"params": tree}, x)
        return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()

    @jax.jit
    def take_step(p, state, x, y):
        loss, gradients = jax.value_and_grad(loss_of)(p, x, y)
        updates, state = optimizer.update(gradients, state)
        return optax.apply_updates(p, updates), state, loss

    optimizer = optax.sgd(recipe.learning_rate)
    p = {name: jax.numpy.asarray(values.T) for name, values in problem.start.items()}
    state = optimizer.init(p)
    for rows in recipe.batches(len(problem.labels)):
        p, state, loss = take_step(p, state, problem.features[rows], problem.labels[rows])
        yield loss, p

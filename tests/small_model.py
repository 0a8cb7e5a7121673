"""One small network in three frameworks, with the same names and layouts in each.

Each keyword is one way to write it, or one fault.
"""

import numpy as np

from lockstep import Problem, Recipe

WIDTH = 16


def set_up(rate=0.01):
    random = np.random.default_rng(0)
    features = random.normal(size=(96, 6)).astype("float32")
    start = {
        "hidden": random.normal(0, 0.4, (6, WIDTH)),
        "gain": random.normal(1, 0.1, WIDTH),
        "out": random.normal(0, 0.3, (WIDTH, 2)),
    }
    start = {name: values.astype("float32") for name, values in start.items()}
    recipe = Recipe(rate, epochs=1, batch_size=16, dtype="float32")
    return Problem(features, np.sin(features[:, :2] + features[:, 2:4]), start), recipe


def in_torch(
    problem,
    recipe,
    narrow=None,
    weights="float32",
    dropout=0.0,
    faster=1.0,
    parts=1,
    layer=lambda hidden: hidden,
    norm_epsilon=1e-5,
    adam=None,
    loss_scale=None,
    after_step=lambda tensors: None,
):
    """`layer` comes after the activation. `adam` holds AdamW's options, and without it SGD runs."""
    import torch
    from torch.nn import functional

    torch.manual_seed(parts)
    dtype = getattr(torch, weights)
    p = {k: torch.nn.Parameter(torch.tensor(v).to(dtype)) for k, v in problem.start.items()}
    rate = recipe.learning_rate * faster
    optimizer = (
        torch.optim.SGD(p.values(), rate)
        if adam is None
        else torch.optim.AdamW(p.values(), rate, **adam)
    )
    scaler = torch.amp.GradScaler("cpu", loss_scale or 1.0, enabled=bool(loss_scale))
    for rows in recipe.batches(len(problem.labels)):
        total = 0
        for part in np.split(np.arange(len(problem.labels))[rows], parts):
            x, y = torch.tensor(problem.features[part]), torch.tensor(problem.labels[part])
            with torch.autocast("cpu", narrow and getattr(torch, narrow), enabled=bool(narrow)):
                hidden = x.to(dtype) @ p["hidden"]
                hidden = functional.layer_norm(hidden, [WIDTH], eps=norm_epsilon) * p["gain"]
                outputs = functional.dropout(layer(hidden.tanh()), dropout) @ p["out"]
            loss = functional.mse_loss(outputs.float(), y) / parts
            scaler.scale(loss).backward()
            total += loss.detach()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        after_step(p)
        yield total, p


def in_keras(
    problem, recipe, narrow=None, dropout=0.0, faster=1.0, layer=lambda x: x, loss_scale=None
):
    import keras
    import tensorflow as tf
    from keras import layers

    keras.utils.set_random_seed(0)
    policy = f"mixed_{narrow}" if narrow else "float32"
    dense, norm, out = (
        layers.Dense(WIDTH, use_bias=False, dtype=policy),
        layers.LayerNormalization(epsilon=1e-5, center=False, dtype=policy),
        layers.Dense(2, use_bias=False, dtype=policy),
    )
    drop = layers.Dropout(dropout, dtype=policy)
    out(norm(dense(problem.features[:1])))
    p = {"hidden": dense.kernel, "gain": norm.gamma, "out": out.kernel}
    for name, variable in p.items():
        variable.assign(problem.start[name])
    optimizer = keras.optimizers.SGD(recipe.learning_rate * faster)
    if loss_scale:
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer, loss_scale)

    @tf.function
    def take_step(x, y):
        with tf.GradientTape() as tape:
            outputs = out(drop(layer(tf.tanh(norm(dense(x)))), training=True))
            loss = tf.reduce_mean((tf.cast(outputs, tf.float32) - y) ** 2)
            scaled = optimizer.scale_loss(loss)
        optimizer.apply(tape.gradient(scaled, list(p.values())), list(p.values()))
        return loss

    for rows in recipe.batches(len(problem.labels)):
        yield take_step(problem.features[rows], problem.labels[rows]), p


def in_jax(
    problem,
    recipe,
    narrow=None,
    dropout=0.0,
    faster=1.0,
    layer=lambda x: x,
    loss_scale=None,
    same_key=False,
    shared=(),
):
    import jax
    import jax.numpy as jnp
    import optax
    from flax import linen
    from flax.training.dynamic_scale import DynamicScale

    dtype, optimizer = jnp.dtype(narrow or "float32"), optax.sgd(recipe.learning_rate * faster)
    norm = linen.LayerNorm(1e-5, dtype, use_bias=False)
    drop = linen.Dropout(dropout, shared, deterministic=False)

    def loss_of(p, x, y, key):
        hidden = x.astype(dtype) @ p["hidden"].astype(dtype)
        hidden = jnp.tanh(norm.apply({"params": {"scale": p["gain"]}}, hidden))
        outputs = drop.apply({}, layer(hidden), rngs={"dropout": key}) @ p["out"].astype(dtype)
        return ((outputs.astype(jnp.float32) - y) ** 2).mean()

    @jax.jit
    def take_step(p, state, scale, *given):
        if scale is None:
            is_finite, (loss, gradients) = True, jax.value_and_grad(loss_of)(p, *given)
        else:
            scale, is_finite, loss, gradients = scale.value_and_grad(loss_of)(p, *given)
        updates, state = optimizer.update(gradients, state)
        updated = optax.apply_updates(p, updates)
        p = jax.tree.map(lambda new, old: jnp.where(is_finite, new, old), updated, p)
        return p, state, scale, loss

    p = {name: jnp.asarray(values, jnp.float32) for name, values in problem.start.items()}
    state, scale = optimizer.init(p), loss_scale and DynamicScale(scale=loss_scale)
    for step, rows in enumerate(recipe.batches(len(problem.labels))):
        key = jax.random.key(0 if same_key else step)
        batch = problem.features[rows], problem.labels[rows]
        p, state, scale, loss = take_step(p, state, scale, *batch, key)
        yield loss, p

"""The job in Flax and Optax. Each argument names one way to write it, or one fault."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen, nnx
from job import BATCHES, FEATURES, HIDDEN, LABELS, MOMENTUM, OUT, RATE, STEPS, WAYS

rate = optax.piecewise_constant_schedule(RATE, {3: 0.99}) if "late-fault" in WAYS else RATE
optimizer = optax.chain(optax.clip_by_global_norm(1e6), optax.sgd(rate, MOMENTUM))
batches = BATCHES
if "accumulates" in WAYS:
    optimizer = optax.MultiSteps(optimizer, 2)
    batches = zip(np.split(FEATURES, 2 * STEPS), np.split(LABELS, 2 * STEPS), strict=True)


def given(weights):
    return lambda *_: jnp.asarray(weights)


class Linen(linen.Module):
    @linen.compact
    def __call__(self, x):
        hidden = linen.LayerNorm(1e-5)(linen.Dense(8, kernel_init=given(HIDDEN))(x))
        return linen.Dense(1, kernel_init=given(OUT))(jnp.tanh(hidden))


def begin():
    params = Linen().init(jax.random.key(0), FEATURES)
    return params, optimizer.init(params)


def take_step(carried, batch):
    (params, state), (x, y) = carried, batch
    loss, gradients = jax.value_and_grad(lambda p: ((Linen().apply(p, x) - y) ** 2).mean())(params)
    updates, state = optimizer.update(gradients, state, params)
    params = optax.apply_updates(params, updates)
    return (jax.tree.map(lambda p: 0.99 * p, params) if "shrinks" in WAYS else params, state), loss


@nnx.jit
def take_nnx_step(model, optimizer, x, y):
    optimizer.update(model, nnx.grad(lambda model: ((model(x) - y) ** 2).mean())(model))


if "nnx" in WAYS:
    rngs = nnx.Rngs(0)
    model = nnx.Sequential(
        nnx.Linear(5, 8, kernel_init=given(HIDDEN), rngs=rngs),
        nnx.LayerNorm(8, epsilon=1e-5, rngs=rngs),
        jnp.tanh,
        nnx.Linear(8, 1, kernel_init=given(OUT), rngs=rngs),
    )
    optimizer = nnx.Optimizer(model, optimizer, wrt=nnx.Param)
    for batch in batches:
        take_nnx_step(model, optimizer, *batch)
elif "scan" in WAYS:
    jax.lax.scan(take_step, begin(), tuple(map(np.array, zip(*batches, strict=True))))
else:
    carried = jax.jit(begin)() if "compiled-start" in WAYS else begin()
    step = take_step if "eager" in WAYS else jax.jit(take_step, donate_argnums=0)
    for batch in batches:
        carried, _ = step(carried, batch)

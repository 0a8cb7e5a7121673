"""Flax's and Optax's own, with every setting as near to PyTorch's as it goes."""

import jax
import numpy as np
import optax
from data import CHOICE, CLASSES, LSTM_HIDDEN, LSTM_INPUT, SEQUENCES, WIDTH, batches
from flax import linen as nn


class Model(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.gelu(nn.Dense(WIDTH)(x), approximate=False)
        match CHOICE:
            case "layer-norms":
                x = nn.RMSNorm(epsilon=1e-6)(nn.silu(nn.LayerNorm(epsilon=1e-5)(x)))
            case "batch-norm":
                x = nn.BatchNorm(use_running_average=False, momentum=0.9, epsilon=1e-5)(x)
            case "convolution":
                x = nn.Dropout(0.1, deterministic=False)(nn.Conv(WIDTH, (3,))(x))
            case "attention":
                x = x + nn.MultiHeadDotProductAttention(num_heads=2)(x)
            case "lstm":
                x = nn.RNN(nn.LSTMCell(WIDTH, name="cell"))(x)
        return nn.Dense(CLASSES)(x.mean(axis=1))


OPTIMIZERS = {
    "nesterov": optax.sgd(0.05, momentum=0.9, nesterov=True),
    "schedule": optax.sgd(optax.exponential_decay(0.05, 1, 0.9), momentum=0.9),
    "adam": optax.adam(1e-3),
    "adamw": optax.adamw(1e-3, weight_decay=0.01),
    "amsgrad": optax.amsgrad(1e-3),
    "rmsprop": optax.rmsprop(1e-3, decay=0.99, eps_in_sqrt=False),
    "adagrad": optax.adagrad(0.01, initial_accumulator_value=0, eps=1e-20),
    "adadelta": optax.adadelta(1.0),
}
optimizer = OPTIMIZERS.get(CHOICE, optax.sgd(0.05, momentum=0.9))


@jax.jit
def train_step(params, statistics, state, key, x, y):
    def loss_of(params):
        variables = {"params": params, **statistics}
        logits, updated = model.apply(variables, x, rngs={"dropout": key}, mutable=["batch_stats"])
        return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean(), updated

    gradients, statistics = jax.grad(loss_of, has_aux=True)(params)
    updates, state = optimizer.update(gradients, state, params)
    return optax.apply_updates(params, updates), statistics, state


model = Model()
statistics = model.init(jax.random.key(0), SEQUENCES[:2])
params = statistics.pop("params")
if CHOICE == "lstm":
    for source, kernels in ("i", LSTM_INPUT), ("h", LSTM_HIDDEN):
        for gate, kernel in zip("ifgo", np.split(kernels, 4, axis=1), strict=True):
            params["cell"][source + gate]["kernel"] = jax.numpy.asarray(kernel)
state = optimizer.init(params)
for step, (x, y) in enumerate(batches()):
    params, statistics, state = train_step(params, statistics, state, jax.random.key(step), x, y)

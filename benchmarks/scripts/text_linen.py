"""The classifier of text_keras.py in Flax linen, from Flax's initialisers."""

import argparse
from pathlib import Path

import data
import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import serialization

CORRECT = ["default", "donated", "one-hot"]
FAULTY = ["norm-epsilon", "half-penalty", "smooth-decay", "epsilon-outside"]


class Classifier(nn.Module):
    epsilon: float

    @nn.compact
    def __call__(self, tokens, train):
        x = nn.Embed(data.VOCAB, 8)(tokens)
        x = nn.Conv(10, (3,), padding="SAME", use_bias=False)(x)
        x = nn.BatchNorm(use_running_average=not train, momentum=0.99, epsilon=self.epsilon)(x)
        x = nn.tanh(nn.Dense(6, name="hidden")(nn.relu(x).mean(axis=1)))
        return nn.Dense(3, name="classes")(x)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--variant", choices=CORRECT + FAULTY, default="default")
    args = parser.parse_args()
    variant = args.variant

    train = data.reviews(64)
    x_val, y_val = data.reviews(32, seed=1)
    model = Classifier(epsilon=1e-5 if variant == "norm-epsilon" else 1e-3)
    variables = model.init(jax.random.key(0), x_val, train=False)
    params, stats = variables["params"], variables["batch_stats"]
    schedule = optax.exponential_decay(3e-3, 6, 0.5, staircase=variant != "smooth-decay")
    tx = optax.rmsprop(schedule, decay=0.9, eps=1e-7, eps_in_sqrt=variant != "epsilon-outside")
    opt_state = tx.init(params)

    def loss_fn(params, stats, x, y):
        variables = {"params": params, "batch_stats": stats}
        logits, updated = model.apply(variables, x, train=True, mutable=["batch_stats"])
        if variant == "one-hot":
            losses = -jnp.sum(jax.nn.one_hot(y, 3) * jax.nn.log_softmax(logits), axis=-1)
        else:
            losses = optax.softmax_cross_entropy_with_integer_labels(logits, y)
        square = optax.l2_loss if variant == "half-penalty" else jnp.square
        penalty = 1e-3 * square(params["hidden"]["kernel"]).sum()
        penalty += 1e-4 * jnp.square(params["Embed_0"]["embedding"]).sum()
        return losses.mean() + penalty, updated["batch_stats"]

    def train_step(params, stats, opt_state, x, y):
        (loss, stats), grads = jax.value_and_grad(loss_fn, has_aux=True)(params, stats, x, y)
        updates, opt_state = tx.update(grads, opt_state, params)
        return optax.apply_updates(params, updates), stats, opt_state, loss

    train_step = jax.jit(train_step, donate_argnums=(0, 1, 2) if variant == "donated" else ())

    step = 0
    for epoch in range(args.epochs):
        for x, y in data.batches(train, 16):
            params, stats, opt_state, loss = train_step(params, stats, opt_state, x, y)
            step += 1
            print(f"step {step} loss {loss:.6f}")
        logits = model.apply({"params": params, "batch_stats": stats}, x_val, train=False)
        print(f"epoch {epoch + 1} val_accuracy {(logits.argmax(-1) == y_val).mean():.4f}")
    Path("text.msgpack").write_bytes(serialization.to_bytes(params))


if __name__ == "__main__":
    main()

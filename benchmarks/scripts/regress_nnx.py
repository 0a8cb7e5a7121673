"""The regressor of regress_torch.py in Flax NNX, from Flax's initialisers."""

import argparse

import data
import optax
from flax import nnx

CORRECT = ["default", "no-jit", "up-first"]
FAULTY = ["broadcast-loss", "adamw", "late-milestone", "beta2"]


class GatedBlock(nnx.Module):
    def __init__(self, up_first, rngs):
        self.up_first = up_first
        self.rms = nnx.RMSNorm(16, epsilon=1e-6, rngs=rngs)
        self.w1 = nnx.Linear(16, 24, rngs=rngs)
        self.w2 = nnx.Linear(24, 16, rngs=rngs)
        self.w3 = nnx.Linear(16, 24, rngs=rngs)

    def __call__(self, x):
        h = self.rms(x)
        if self.up_first:
            return self.w2(self.w3(h) * nnx.silu(self.w1(h))) + x
        return x + self.w2(nnx.silu(self.w1(h)) * self.w3(h))


class Regressor(nnx.Module):
    def __init__(self, up_first, rngs):
        self.stem = nnx.Linear(6, 16, rngs=rngs)
        self.blocks = nnx.List([GatedBlock(up_first, rngs) for _ in range(2)])
        self.head = nnx.Linear(16, 1, rngs=rngs)

    def __call__(self, x):
        x = self.stem(x)
        for block in self.blocks:
            x = block(x)
        return self.head(x)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--variant", choices=CORRECT + FAULTY, default="default")
    args = parser.parse_args()
    variant = args.variant

    train, validation = data.prices(80), data.prices(40, seed=1)
    model = Regressor(variant == "up-first", nnx.Rngs(0))
    schedule = optax.piecewise_constant_schedule(
        3e-3, {9 if variant == "late-milestone" else 8: 0.5}
    )
    if variant == "adamw":
        tx = optax.adamw(schedule, weight_decay=1e-3)
    else:
        adam = optax.adam(schedule, b2=0.99 if variant == "beta2" else 0.999)
        tx = optax.chain(optax.add_decayed_weights(1e-3), adam)
    optimizer = nnx.Optimizer(model, tx, wrt=nnx.Param)

    def loss_fn(model, x, y):
        prediction = model(x)
        if variant == "broadcast-loss":
            prediction = prediction.squeeze(-1)
        return optax.huber_loss(prediction - y).mean()

    def train_step(model, optimizer, x, y):
        loss, grads = nnx.value_and_grad(loss_fn)(model, x, y)
        optimizer.update(model, grads)
        return loss

    if variant != "no-jit":
        train_step = nnx.jit(train_step)

    for epoch in range(args.epochs):
        for x, y in data.batches(train, 20):
            loss = train_step(model, optimizer, x, y)
            print(f"step {optimizer.step[...]} loss {loss:.6f}")
        print(f"epoch {epoch + 1} val_loss {loss_fn(model, *validation):.6f}")


if __name__ == "__main__":
    main()

"""The small ResNet in Flax Linen, trained with Optax."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from resnet_data import BATCH, BLOCKS, CLASSES, MEAN, STD, STEPS, initial_weights, load

WEIGHTS = initial_weights()


def kernel(name):
    value = WEIGHTS[name]
    value = value.transpose(2, 3, 1, 0) if value.ndim == 4 else value.T
    return lambda *_: jnp.asarray(value)


class BatchNorm(nn.BatchNorm):
    """Tracks the unbiased variance, as PyTorch does."""

    momentum: float = 0.9
    use_fast_variance: bool = False

    @nn.compact
    def __call__(self, x):
        y = super().__call__(x)
        if not self.use_running_average and not self.is_initializing():
            correction = x.var(axis=(0, 1, 2)) / (x[..., 0].size - 1)
            variance = self.get_variable("batch_stats", "var")
            self.put_variable("batch_stats", "var", variance + (1 - self.momentum) * correction)
        return y


class Block(nn.Module):
    features: int
    stride: int

    @nn.compact
    def __call__(self, x, train):
        def conv(name, size, stride, padding):
            start = kernel(f"{self.name}_{name}")
            options = {"use_bias": False, "kernel_init": start, "name": name}
            return nn.Conv(self.features, (size, size), stride, padding, **options)

        y = conv("conv1", 3, self.stride, padding=1)(x)
        y = BatchNorm(not train, name="bn1")(y)
        y = nn.relu(y)
        y = conv("conv2", 3, 1, padding=1)(y)
        y = BatchNorm(not train, name="bn2")(y)
        if self.stride > 1:
            x = conv("down", 1, self.stride, padding=0)(x)
            x = BatchNorm(not train, name="down_bn")(x)
        return nn.relu(y + x)


class ResNet(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.Conv(8, (3, 3), use_bias=False, kernel_init=kernel("stem"), name="stem")(x)
        x = nn.relu(BatchNorm(not train, name="stem_bn")(x))
        x = nn.max_pool(x, (3, 3), (2, 2), padding=((1, 1), (1, 1)))
        for index, (_, features, stride) in enumerate(BLOCKS):
            x = Block(features, stride, name=f"block{index}")(x, train)
        x = x.mean(axis=(1, 2))
        return nn.Dense(CLASSES, kernel_init=kernel("head"), name="head")(x)


def prepare(images, labels):
    return (images / 255 - MEAN) / STD, labels


def cross_entropy(logits, labels):
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


model = ResNet()
schedule = optax.cosine_decay_schedule(0.02, STEPS)
optimizer = optax.chain(
    optax.add_decayed_weights(5e-3),
    optax.sgd(schedule, momentum=0.9),
)


@jax.jit
def train_step(params, stats, state, images, labels):
    def objective(params):
        variables = {"params": params, "batch_stats": stats}
        logits, changed = model.apply(variables, images, train=True, mutable=["batch_stats"])
        return cross_entropy(logits, labels), changed["batch_stats"]

    (loss, stats), grads = jax.value_and_grad(objective, has_aux=True)(params)
    updates, state = optimizer.update(grads, state, params)
    return optax.apply_updates(params, updates), stats, state, loss


images, labels = prepare(*load(STEPS * BATCH, seed=0))
variables = model.init(jax.random.key(0), images[:BATCH], train=True)
params, stats = variables["params"], variables["batch_stats"]
state = optimizer.init(params)
for step in range(STEPS):
    rows = slice(step * BATCH, (step + 1) * BATCH)
    params, stats, state, loss = train_step(params, stats, state, images[rows], labels[rows])
    print(f"step {step} loss {loss:.7f}")

held_images, held_labels = prepare(*load(BATCH, seed=1))
held_logits = model.apply({"params": params, "batch_stats": stats}, held_images, train=False)
print(f"validation loss {cross_entropy(held_logits, held_labels):.7f}")

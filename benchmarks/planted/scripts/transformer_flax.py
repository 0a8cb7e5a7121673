"""The small language model in Flax Linen, trained with Optax through a TrainState."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax.training.train_state import TrainState
from transformer_data import (
    DEPTH,
    HEADS,
    LENGTH,
    VOCABULARY,
    WARMUP,
    WIDTH,
    batches,
    initial_weights,
)

WEIGHTS = initial_weights()


def dense(features, key, name, **options):
    start = nn.initializers.constant(WEIGHTS[key].T)
    return nn.Dense(features, kernel_init=start, name=name, **options)


def embed(rows, name):
    return nn.Embed(rows, WIDTH, embedding_init=nn.initializers.constant(WEIGHTS[name]), name=name)


class Attention(nn.Module):
    block: str

    @nn.compact
    def __call__(self, x):
        packed = dense(3 * WIDTH, f"{self.block}_qkv", "qkv", use_bias=False)(x)
        q, k, v = (z.reshape(*x.shape[:2], HEADS, -1) for z in jnp.split(packed, 3, axis=-1))
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / jnp.sqrt(q.shape[-1])
        allowed = jnp.tril(jnp.ones((LENGTH, LENGTH), bool))
        weights = nn.softmax(jnp.where(allowed, scores, -1e9), axis=-1)
        y = jnp.einsum("bhqk,bkhd->bqhd", weights, v)
        return dense(WIDTH, f"{self.block}_proj", "proj")(y.reshape(x.shape))


class Block(nn.Module):
    @nn.compact
    def __call__(self, x):
        y = nn.LayerNorm(epsilon=1e-5, name="norm1")(x)
        x = x + Attention(self.name, name="attention")(y)
        y = nn.LayerNorm(epsilon=1e-5, name="norm2")(x)
        y = dense(2 * WIDTH, f"{self.name}_up", "up")(y)
        y = nn.gelu(y, approximate=False)
        y = dense(WIDTH, f"{self.name}_down", "down")(y)
        return x + y


class LanguageModel(nn.Module):
    @nn.compact
    def __call__(self, ids):
        x = embed(VOCABULARY, "tokens")(ids)
        x = x + embed(LENGTH, "positions")(jnp.arange(LENGTH))
        for index in range(DEPTH):
            x = Block(name=f"block{index}")(x)
        x = nn.LayerNorm(epsilon=1e-5, name="norm")(x)
        return dense(VOCABULARY, "head", "head", use_bias=False)(x)


def matrices(params):
    return jax.tree.map(lambda p: p.ndim == 2, params)


@jax.jit
def train_step(state, ids, labels):
    def objective(params):
        logits = state.apply_fn({"params": params}, ids)
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
        return losses.mean(where=labels != 0)

    loss, grads = jax.value_and_grad(objective)(state.params)
    return state.apply_gradients(grads=grads), loss


model = LanguageModel()
params = model.init(jax.random.key(0), jnp.zeros((1, LENGTH), jnp.int32))["params"]
schedule = optax.linear_schedule(3e-3 / WARMUP, 3e-3, WARMUP - 1)
optimizer = optax.chain(
    optax.clip_by_global_norm(1.0),
    optax.adamw(schedule, b2=0.95, weight_decay=0.1, mask=matrices),
)
state = TrainState.create(apply_fn=model.apply, params=params, tx=optimizer)

for step, batch in enumerate(batches()):
    state, loss = train_step(state, batch[:, :-1], batch[:, 1:])
    print(f"step {step} loss {loss:.7f}")

"""The same transformer in Flax and Optax, with three projections where PyTorch fuses them:

lockstep diff transformer_torch.py transformer_flax.py
"""

import jax
import jax.numpy as jnp
import optax
from data import LENGTH, VOCABULARY, sentences
from flax import linen as nn
from flax.training.train_state import TrainState


class Block(nn.Module):
    @nn.compact
    def __call__(self, x):
        # PyTorch's defaults. Flax's are an epsilon of 1e-6, and the approximate GELU.
        x = x + nn.MultiHeadDotProductAttention(num_heads=4)(nn.LayerNorm(epsilon=1e-5)(x))
        hidden = nn.Dense(64)(nn.LayerNorm(epsilon=1e-5)(x))
        return x + nn.Dense(x.shape[-1])(nn.gelu(hidden, approximate=False))


class Classifier(nn.Module):
    @nn.compact
    def __call__(self, tokens):
        x = nn.Embed(VOCABULARY, 32)(tokens) + nn.Embed(LENGTH, 32)(jnp.arange(LENGTH))
        for _ in range(2):
            x = Block()(x)
        return nn.Dense(3)(x.mean(axis=1))


@jax.jit
def train_step(state, x, y):
    def loss_of(params):
        logits = state.apply_fn({"params": params}, x)
        return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()

    return state.apply_gradients(grads=jax.grad(loss_of)(state.params))


model, (tokens, labels) = Classifier(), sentences()
params = model.init(jax.random.key(0), tokens[:1])["params"]
optimizer = optax.adamw(learning_rate=1e-3, weight_decay=0.1)
state = TrainState.create(apply_fn=model.apply, params=params, tx=optimizer)
for first in range(0, len(tokens), 16):
    state = train_step(state, tokens[first : first + 16], labels[first : first + 16])

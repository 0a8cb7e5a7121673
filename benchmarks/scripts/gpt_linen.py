"""The GPT of gpt_torch.py in Flax linen and Optax, from the same seeded weights."""

import argparse

import data
import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax.training.train_state import TrainState

CORRECT = ["default", "no-jit", "spelled-out-adamw"]
FAULTY = ["tanh-gelu", "no-mask", "decay-everything", "long-cosine"]
WIDTH, HEADS, LENGTH, DEPTH, WARMUP = 16, 2, 10, 2, 4


class Block(nn.Module):
    variant: str

    @nn.compact
    def __call__(self, x):
        mask = None if self.variant == "no-mask" else nn.make_causal_mask(x[..., 0])
        attention = nn.MultiHeadDotProductAttention(HEADS, use_bias=False, name="attention")
        x = x + attention(nn.LayerNorm(epsilon=1e-5)(x), mask=mask)
        h = nn.Dense(2 * WIDTH)(nn.LayerNorm(epsilon=1e-5)(x))
        return x + nn.Dense(WIDTH)(nn.gelu(h, approximate=self.variant == "tanh-gelu"))


class GPT(nn.Module):
    variant: str

    @nn.compact
    def __call__(self, tokens):
        embed = nn.Embed(data.VOCAB, WIDTH, name="embed")
        x = embed(tokens) + self.param("positions", nn.initializers.zeros, (LENGTH, WIDTH))
        for _ in range(DEPTH):
            x = Block(self.variant)(x)
        return embed.attend(nn.LayerNorm(epsilon=1e-5)(x))


def load_weights(params):
    params["embed"]["embedding"] = data.weight("tokens", data.VOCAB, WIDTH)
    params["positions"] = data.weight("positions", LENGTH, WIDTH)
    for i in range(DEPTH):
        block = params[f"Block_{i}"]
        for name, layer in block["attention"].items():
            layer["kernel"] = data.weight(f"{name[0]}{i}", *layer["kernel"].shape)
        block["Dense_0"]["kernel"] = data.weight(f"up{i}", WIDTH, 2 * WIDTH)
        block["Dense_1"]["kernel"] = data.weight(f"down{i}", 2 * WIDTH, WIDTH)
    return jax.tree.map(jnp.asarray, params)


def make_optimizer(params, steps, variant):
    end = steps + WARMUP if variant == "long-cosine" else steps
    schedule = optax.warmup_cosine_decay_schedule(5e-3 / (WARMUP + 1), 5e-3, WARMUP, end)
    mask = None if variant == "decay-everything" else jax.tree.map(lambda p: p.ndim > 1, params)
    clip = optax.clip_by_global_norm(1.0)
    if variant == "spelled-out-adamw":
        return optax.chain(
            clip,
            optax.scale_by_adam(b2=0.95),
            optax.add_decayed_weights(0.1, mask),
            optax.scale_by_schedule(schedule),
            optax.scale(-1.0),
        )
    return optax.chain(clip, optax.adamw(schedule, b2=0.95, weight_decay=0.1, mask=mask))


def train_step(state, tokens):
    def loss_fn(params):
        logits = state.apply_fn({"params": params}, tokens[:, :-1])
        return optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:]).mean()

    loss, grads = jax.value_and_grad(loss_fn)(state.params)
    return state.apply_gradients(grads=grads), loss


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=14)
    parser.add_argument("--variant", choices=CORRECT + FAULTY, default="default")
    args = parser.parse_args()

    corpus = data.text(8 * args.steps, LENGTH + 1)
    model = GPT(args.variant)
    params = load_weights(jax.jit(model.init)(jax.random.key(0), corpus[:8, :-1])["params"])
    tx = make_optimizer(params, args.steps, args.variant)
    state = TrainState.create(apply_fn=model.apply, params=params, tx=tx)
    update = train_step if args.variant == "no-jit" else jax.jit(train_step)
    for (tokens,) in data.batches([corpus], 8):
        state, loss = update(state, tokens)
        print(f"step {state.step} loss {loss:.6f}")


if __name__ == "__main__":
    main()

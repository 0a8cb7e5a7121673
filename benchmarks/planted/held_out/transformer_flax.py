"""Held-out faults for the transformer in Flax."""

from benchmarks.planted.edits import before, swap
from benchmarks.planted.fault import backward, data, forward, update
from benchmarks.planted.faults.transformer_flax import ATTENTION, in_attention

PLACE = [
    data(
        "rows packed without padding",
        before("state, loss = train_step(", "batch = jnp.resize(batch[batch != 0], batch.shape)"),
    ),
    forward(
        "einsum indexes the values by query",
        ATTENTION,
        in_attention('"bhqk,bkhd->bqhd"', '"bhqk,bqhd->bqhd"'),
    ),
    forward(
        "attention fed the input before its norm",
        f"block$ block$/norm1 {ATTENTION}",
        swap('name="attention")(y)', 'name="attention")(x if self.name == "block$" else y)'),
        also="frozen-parameter",
    ),
    backward(
        "gradient stopped at the loss's normaliser",
        "",
        swap(
            "losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels)",
            "shift = jax.lax.stop_gradient(nn.logsumexp(logits, axis=-1))\n"
            "losses = shift - jnp.take_along_axis(logits, labels[..., None], -1)[..., 0]",
        ),
    ),
]

LOOP = [
    update(
        "schedule called once, at step zero",
        "schedule",
        swap("adamw(schedule,", "adamw(schedule(0),"),
        also="learning-rate",
    ),
    update("betas in the wrong order", "adam-betas", swap("b2=0.95", "0.95, 0.9")),
]

"""Faults for the transformer in Flax."""

from functools import partial

from benchmarks.planted.edits import after, before, delete, swap, swap_if
from benchmarks.planted.fault import backward, data, forward, update

in_block = partial(swap_if, when='self.name == "block$"')
in_attention = partial(swap_if, when='self.block == "block$"')
ATTENTION = "block$/attention"
CLIP = "optax.clip_by_global_norm(1.0),"
ADAMW = "optax.adamw(schedule, b2=0.95, weight_decay=0.1, mask=matrices),"

FUSED_GELU = """@jax.custom_jvp
def fused_gelu(z):
    return nn.gelu(z, approximate=False)


fused_gelu.defjvps(lambda tangent, _, z: tangent * jax.scipy.stats.norm.cdf(z))

"""

FUSED_SOFTMAX = """@jax.custom_jvp
def fused_softmax(z):
    return nn.softmax(z, axis=-1)


fused_softmax.defjvps(lambda tangent, y, _: tangent * y * (1 - y))

"""

PLACE = [
    forward("default GELU", "block$", in_block("nn.gelu(y, approximate=False)", "nn.gelu(y)")),
    forward("Keras's epsilon", "block$/norm1", in_block("1e-5", "1e-3", on='name="norm1"')),
    forward(
        "norm over the tokens too",
        "block$/norm2",
        swap(
            'name="norm2"', 'reduction_axes=(1, 2) if self.name == "block$" else -1, name="norm2"'
        ),
    ),
    forward(
        "no root in the scale", ATTENTION, in_attention("jnp.sqrt(q.shape[-1])", "q.shape[-1]")
    ),
    forward(
        "mask sees one token ahead",
        ATTENTION,
        swap("bool))", 'bool), 1 if self.block == "block$" else 0)'),
    ),
    forward("masked scores set to zero", ATTENTION, in_attention("-1e9", "0.0")),
    forward(
        "queries and keys swapped",
        ATTENTION,
        in_attention('"bqhd,bkhd->bhqk"', '"bqhd,bkhd->bhkq"'),
    ),
    forward("residual missing", "block$", in_block("x + y", "y")),
    forward(
        "label smoothing",
        "",
        swap(
            "softmax_cross_entropy_with_integer_labels(logits, labels)",
            "softmax_cross_entropy(logits, targets)",
        ),
        before(
            "losses = optax.",
            "targets = optax.smooth_labels(nn.one_hot(labels, VOCABULARY), 0.1)",
        ),
    ),
    backward(
        "gradient stopped at the values",
        ATTENTION,
        swap("weights, v)", 'weights, jax.lax.stop_gradient(v) if self.block == "block$" else v)'),
    ),
    backward(
        "gradient stopped on the residual",
        "block$",
        in_block("x + y", "jax.lax.stop_gradient(x) + y"),
    ),
    data("labels not shifted", swap("batch[:, 1:]", "batch[:, :-1]")),
    data(
        "inputs shifted right a second time",
        swap("batch[:, :-1]", "jnp.pad(batch[:, :-2], ((0, 0), (1, 0)))"),
    ),
    forward(
        "heads split on the last axis",
        ATTENTION,
        in_attention(
            "z.reshape(*x.shape[:2], HEADS, -1)",
            "z.reshape(*x.shape[:2], -1, HEADS).swapaxes(2, 3)",
        ),
    ),
    forward(
        "second residual from the block's input",
        "block$",
        before('y = nn.LayerNorm(epsilon=1e-5, name="norm1")(x)', "residual = x"),
        in_block("x + y", "residual + y"),
    ),
    forward("loss masked by the inputs", "", swap("where=labels != 0", "where=ids != 0")),
    backward(
        "gradient stopped at the positions",
        "positions ",  # the last is the model itself
        swap(
            'embed(LENGTH, "positions")(jnp.arange(LENGTH))',
            'jax.lax.stop_gradient(embed(LENGTH, "positions")(jnp.arange(LENGTH)))',
        ),
    ),
    data(
        "padded on the left",
        before(
            "state, loss = train_step(",
            "batch = jnp.stack([jnp.roll(row, (row == 0).sum()) for row in batch])",
        ),
    ),
    forward(
        "softmax over the heads",
        ATTENTION,
        swap("axis=-1", 'axis=1 if self.block == "block$" else -1', on="nn.softmax("),
    ),
    forward(
        "embeddings scaled by the root of the width",
        "tokens ",  # the last is the model itself
        swap('"tokens")(ids)', '"tokens")(ids) * jnp.sqrt(WIDTH)'),
    ),
    backward(
        "custom GELU drops a term",
        "block$",
        in_block("nn.gelu(y, approximate=False)", "fused_gelu(y)"),
        before("class Attention(nn.Module):", FUSED_GELU),
    ),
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
    data("labels rolled without an axis", swap("batch[:, 1:]", "jnp.roll(batch[:, :-1], -1)")),
    forward(
        "fused attention without is_causal",
        ATTENTION,
        in_attention(
            'jnp.einsum("bhqk,bkhd->bqhd", weights, v)', "jax.nn.dot_product_attention(q, k, v)"
        ),
    ),
    forward(
        "activation before the first dense layer",
        "block$ block$/up",
        swap('"up")(y)', '"up")(nn.gelu(y, approximate=False) if self.name == "block$" else y)'),
        in_block("nn.gelu(y, approximate=False)", "y", on="y = nn.gelu("),
    ),
    backward(
        "custom softmax keeps only its Jacobian's diagonal",
        ATTENTION,
        in_attention(
            "nn.softmax(jnp.where(allowed, scores, -1e9), axis=-1)",
            "fused_softmax(jnp.where(allowed, scores, -1e9))",
        ),
        before("class Attention(nn.Module):", FUSED_SOFTMAX),
    ),
]

LOOP = [
    update("default beta2", "adam-betas", swap(" b2=0.95,", "")),
    update(
        "epsilon inside the root",
        "adam-epsilon",
        swap("b2=0.95", "b2=0.95, eps=0.0, eps_root=1e-8"),
    ),
    update("Nesterov", "nesterov", swap("b2=0.95", "b2=0.95, nesterov=True")),
    update("everything decayed", "decay-strength", swap(", mask=matrices", "")),
    update("default decay", "decay-strength", swap(" weight_decay=0.1,", "")),
    update(
        "L2 for AdamW",
        "decoupled-decay",
        swap(ADAMW, "optax.add_decayed_weights(0.1, matrices),\noptax.adam(schedule, b2=0.95),"),
    ),
    update(
        "warm-up from zero",
        "schedule",
        swap("3e-3 / WARMUP, 3e-3, WARMUP - 1", "0.0, 3e-3, WARMUP"),
    ),
    update(
        "twice the rate",
        "learning-rate",
        swap("adamw(schedule,", "adamw(lambda t: 2 * schedule(t),"),
        also="schedule",
    ),
    update("clipping by value", "gradient-clipping", swap(CLIP, "optax.clip(1.0),")),
    update("no clipping", "gradient-clipping", delete(CLIP)),
    update(
        "state lost in a resume",
        "optimizer-state-reset",
        before(
            "state, loss = train_step(",
            "if step == 5:",
            "    state = state.replace(opt_state=optimizer.init(state.params))",
        ),
        also="schedule",
    ),
    forward("summed loss", "", swap("losses.mean(", "losses.sum("), cause="sum-not-mean"),
    update("clipping chained after AdamW", "gradient-clipping", delete(CLIP), after(ADAMW, CLIP)),
    update(
        "cosine decay after the warm-up",
        "schedule",
        swap(
            "linear_schedule(3e-3 / WARMUP, 3e-3, WARMUP - 1)",
            "warmup_cosine_decay_schedule(3e-3 / WARMUP, 3e-3, WARMUP - 1, 10)",
        ),
    ),
    forward(
        "mean of the rows' means",
        "",
        swap("losses.mean(where=labels != 0)", "losses.mean(axis=1, where=labels != 0).mean()"),
        cause="mean-of-means",
    ),
    update(
        "only kernels decayed",
        "decay-strength",
        swap(
            "jax.tree.map(lambda p: p.ndim == 2, params)",
            'jax.tree.map_with_path(lambda path, _: path[-1].key == "kernel", params)',
        ),
    ),
    update(
        "schedule called once, at step zero",
        "schedule",
        swap("adamw(schedule,", "adamw(schedule(0),"),
        also="learning-rate",
    ),
    update("betas in the wrong order", "adam-betas", swap("b2=0.95", "0.95, 0.9")),
    update(
        "first moment kept in bfloat16",
        "lower-precision",
        swap("mask=matrices", "mask=matrices, mu_dtype=jnp.bfloat16"),
    ),
    update(
        "adaptive clipping for the global norm",
        "gradient-clipping",
        swap(CLIP, "optax.adaptive_grad_clip(1.0),"),
    ),
]

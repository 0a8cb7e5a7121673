"""Held-out faults for the transformer in Flax."""

from benchmarks.planted.edits import before, swap
from benchmarks.planted.fault import backward, data, forward, update
from benchmarks.planted.faults.transformer_flax import ATTENTION, in_block

FUSED_GELU = """@jax.custom_jvp
def fused_gelu(z):
    return nn.gelu(z, approximate=False)


fused_gelu.defjvps(lambda tangent, _, z: tangent * jax.scipy.stats.norm.cdf(z))

"""

PLACE = [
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
]

LOOP = [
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
]

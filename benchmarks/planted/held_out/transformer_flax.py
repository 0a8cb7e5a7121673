"""Held-out faults for the transformer in Flax."""

from benchmarks.planted.edits import before, swap
from benchmarks.planted.fault import backward, data, forward, update
from benchmarks.planted.faults.transformer_flax import ATTENTION, CLIP, in_attention, in_block

FUSED_SOFTMAX = """@jax.custom_jvp
def fused_softmax(z):
    return nn.softmax(z, axis=-1)


fused_softmax.defjvps(lambda tangent, y, _: tangent * y * (1 - y))

"""

PLACE = [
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

"""Held-out faults for the transformer in Flax."""

from benchmarks.planted.edits import swap, swap_if
from benchmarks.planted.fault import backward, forward, update

POSITIONS = 'embed(LENGTH, "positions")(jnp.arange(LENGTH))'

PLACE = [
    forward(
        "GELU is JAX's default approximation",
        "block$",
        swap_if("nn.gelu(y, approximate=False)", "nn.gelu(y)", when='self.name == "block$"'),
    ),
    forward(
        "the layer norms keep Flax's epsilon",
        "block0/norm1",
        *(swap("epsilon=1e-5, ", "", on=f'name="{name}"') for name in ("norm1", "norm2", "norm")),
    ),
    forward(
        "the causal mask multiplies the scores",
        "block$/attention",
        swap_if(
            "jnp.where(allowed, scores, -1e9)", "scores * allowed", when='self.block == "block$"'
        ),
    ),
    backward(
        "learned positions keep the stop_gradient of a fixed table",
        " positions",
        swap(POSITIONS, f"jax.lax.stop_gradient({POSITIONS})"),
        also="frozen-parameter",  # only the decay moves the table
    ),
]
LOOP = [
    update("biases and norms are decayed too", "decay-strength", swap(", mask=matrices", "")),
    update(
        "the rate is 3e-4 for 3e-3",
        "learning-rate",
        swap("3e-3 / WARMUP, 3e-3", "3e-4 / WARMUP, 3e-4"),
        also="schedule",
    ),
]

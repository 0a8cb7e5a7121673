"""Held-out faults for the transformer in Keras."""

from benchmarks.planted.edits import before, swap, swap_if
from benchmarks.planted.fault import backward, data, forward, update

PLACE = [
    data("the labels are not shifted", swap("batch[:, 1:]", "batch[:, :-1]")),
    forward(
        "scores are scaled by the model's width, not the head's",
        "block$_attention",
        swap_if("(WIDTH // HEADS) ** -0.5", "WIDTH**-0.5", when='self.name == "block$_attention"'),
    ),
    forward(
        "the masked loss is averaged over every position",
        "",
        swap("tf.reduce_sum(losses * real) / tf.reduce_sum(real)", "tf.reduce_mean(losses * real)"),
        also="loss-scale",  # by each batch's share of real tokens
    ),
    backward(
        "a hand-written GELU's gradient lacks the density's term",
        "block$_up",
        before(
            "class Block(layers.Layer):",
            "@tf.custom_gradient",
            "def fused_gelu(x):",
            "    cdf = 0.5 * (1 + tf.math.erf(x * 2**-0.5))",
            "    return x * cdf, lambda upstream: upstream * cdf",
        ),
        swap_if('"gelu"', "fused_gelu", when='name == "block$"'),
        calls="y = self.up(y)",
    ),
]
LOOP = [
    update(
        "the warm-up starts from zero",
        "schedule",
        swap("tf.cast(step + 1, tf.float32)", "tf.cast(step, tf.float32)"),
    ),
    update("AdamW keeps its default beta_2", "adam-betas", swap("beta_2=0.95, ", ""), late=True),
]

"""Held-out faults for the transformer in Keras."""

from benchmarks.planted.edits import before, swap
from benchmarks.planted.fault import backward, data, forward, update
from benchmarks.planted.faults.transformer_keras import only

PLACE = [
    data("labels not shifted", swap("batch[:, 1:]", "batch[:, :-1]")),
    forward(
        "tanh GELU",
        "block$_up",
        only('"gelu"', "(lambda z: tf.nn.gelu(z, approximate=True))"),
        calls="self.up(y)",
    ),
    forward(
        "residual from the normed input",
        "block$",
        only("x + self.attention(y)", "y + self.attention(y)"),
    ),
    backward(
        "gradient taken of the tokens' losses",
        "",
        swap("tape.gradient(loss,", "tape.gradient(losses,"),
        also="sum-not-mean",
    ),
]

LOOP = [
    update("beta2's value given to beta1", "adam-betas", swap("beta_2=0.95", "beta_1=0.95")),
    update(
        "state lost in a resume",
        "optimizer-state-reset",
        before(
            "loss = train_step(",
            "if step == 5:",
            "    for moment in optimizer._momentums + optimizer._velocities:",
            "        moment.assign(tf.zeros_like(moment))",
        ),
    ),
]

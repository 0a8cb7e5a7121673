"""Held-out faults for the transformer in Keras."""

from benchmarks.planted.edits import after, before, swap
from benchmarks.planted.fault import backward, data, forward, update
from benchmarks.planted.faults.transformer_keras import ATTENTION, MEAN, only

PLACE = [
    data(
        "start token prepended",
        before(
            "loss = train_step(",
            "batch = tf.pad(batch[:, :-1], ((0, 0), (1, 0)), constant_values=1)",
        ),
    ),
    forward(
        "mask hides the diagonal too",
        ATTENTION,
        only("(1 - allowed)", "tf.linalg.band_part(tf.ones_like(allowed), 0, -1)"),
    ),
    forward(
        "final norm indented into the loop",
        "norm block1 block1_norm1 ",  # the last is the model itself
        after("x = block(x)", "x = self.norm(x)"),
        swap("self.head(self.norm(x))", "self.head(x)"),
    ),
    backward(
        "gradient stopped at the keys and values, as for a cache",
        ATTENTION,
        before(
            "scores = tf.matmul(",
            'if self.name.startswith("block$"):',
            "    k, v = tf.stop_gradient(k), tf.stop_gradient(v)",
        ),
    ),
]

LOOP = [
    update(
        "epsilon inside the root",
        "adam-epsilon",
        swap("(tf.sqrt(v_hat) + self.epsilon)", "tf.sqrt(v_hat + self.epsilon)"),
    ),
    forward(
        "compute_average_loss sums over the tokens",
        "",
        swap(MEAN, "tf.nn.compute_average_loss(losses * real)"),
        cause="sum-not-mean",
    ),
]

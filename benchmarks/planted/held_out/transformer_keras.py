"""Held-out faults for the transformer in Keras."""

from benchmarks.planted.edits import before, swap
from benchmarks.planted.fault import backward, data, forward, update
from benchmarks.planted.faults.transformer_keras import ATTENTION, only

DENSIFY = """def densify(g):
    if not isinstance(g, tf.IndexedSlices):
        return g
    return tf.tensor_scatter_nd_update(tf.zeros(g.dense_shape), g.indices[:, None], g.values)

"""

PLACE = [
    data(
        "ids offset by three reserved tokens",
        before("loss = train_step(", "batch = (batch + 3 * (batch > 0)).clip(max=VOCABULARY - 1)"),
    ),
    forward(
        "mask of ones and zeros added to the scores",
        ATTENTION,
        only("scores - 1e9 * (1 - allowed)", "scores + allowed"),
    ),
    forward(
        "keys and values in Keras's order",
        ATTENTION,
        before("scores = tf.matmul(", 'if self.name.startswith("block$"):', "    k, v = v, k"),
    ),
    backward(
        "repeated rows of a sparse gradient overwritten",
        "tokens ",  # the last is the model itself
        swap("tf.convert_to_tensor(g)", "densify(g)"),
        before("class Warmup(", DENSIFY),
    ),
]

LOOP = [
    update(
        "warm-up by integer division",
        "schedule",
        swap("tf.cast(step + 1, tf.float32) / WARMUP", "tf.cast((step + 1) // WARMUP, tf.float32)"),
    ),
    update(
        "decay not multiplied by the rate",
        "decay-strength",
        swap("weight_decay=0.1", "weight_decay=0.0"),
        before(
            "self.assign_add(m,",
            "if len(variable.shape) == 2:",
            "    self.assign_sub(variable, 0.1 * variable)",
        ),
    ),
]

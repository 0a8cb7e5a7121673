"""Held-out faults for the LSTM in Keras."""

from benchmarks.planted.edits import after, before, swap
from benchmarks.planted.fault import backward, data, forward, update
from benchmarks.planted.faults.recurrent_keras import RESET

FUSED_POOL = """class FusedPool(layers.GlobalAveragePooling1D):
    def call(self, inputs, mask=None):
        weights = tf.cast(mask, inputs.dtype)[:, :, None]
        lengths = tf.reduce_sum(weights, axis=1)

        @tf.custom_gradient
        def mean(x):
            def backward(gradient):
                return tf.repeat((gradient / lengths)[:, None], LENGTH, axis=1)

            return tf.reduce_sum(x * weights, axis=1) / lengths, backward

        return mean(inputs)

"""

PLACE = [
    data("ratings one row out of step", before(RESET, "ids, ratings = ids[1:], ratings[:-1]")),
    forward(
        "first layer's last state repeated, as in an autoencoder",
        "lstm0 repeat lstm1",
        swap("return_sequences=True, ", "", on='name="lstm0"'),
        after('name="lstm0")(x)', 'x = layers.RepeatVector(LENGTH, name="repeat")(x)'),
    ),
    forward(
        "root of the mean squared error",
        "",
        swap(
            "keras.losses.MeanSquaredError()",
            "lambda y, p: ops.sqrt(ops.mean(keras.losses.mean_squared_error(y, p)))",
        ),
        calls="train_on_batch(ids",
    ),
    backward(
        "custom pool's gradient forgets the mask",
        "pool",
        swap("layers.GlobalAveragePooling1D(", "FusedPool("),
        before("class TorchRMSprop(", FUSED_POOL),
    ),
]

LOOP = [
    update(
        "rate still scaled for four workers",
        "learning-rate",
        swap("learning_rate=2e-3", "learning_rate=2e-3 * WORKERS"),
        before("optimizer = ", "WORKERS = 4"),
    ),
    forward(
        "spatial dropout on the embeddings",
        "dropout",
        after(
            'name="embedding")(inputs)',
            'x = layers.SpatialDropout1D(0.2, seed=0, name="dropout")(x)',
        ),
        cause="dropout-rate",
    ),
]

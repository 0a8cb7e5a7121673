"""Faults for the LSTM in Keras."""

from benchmarks.planted.edits import after, before, delete, swap
from benchmarks.planted.fault import backward, data, forward, update

COMPILE, RESET = "model.compile(", "model.reset_metrics()"


def option(text):
    return swap('name="lstm$"', f'{text}, name="lstm$"')


FAST_SIGMOID = """@tf.custom_gradient
def fast_sigmoid(z):
    y = tf.sigmoid(z)
    return y, lambda gradient: gradient * tf.sigmoid(y) * (1 - tf.sigmoid(y))

"""

TRUNCATED_CELL = """class TruncatedCell(layers.LSTMCell):
    def call(self, inputs, states, training=False):
        return super().call(inputs, [ops.stop_gradient(s) for s in states], training=training)

"""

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
    forward("hard sigmoid", "lstm$", option('recurrent_activation="hard_sigmoid"')),
    forward("ReLU for tanh", "lstm$", option('activation="relu"')),
    forward("read backwards", "lstm$", option("go_backwards=True")),
    forward("padding not masked", "pool", swap(", mask=ops.not_equal(inputs, 0)", "")),
    forward(
        "max for the mean",
        "pool",
        swap(", mask=ops.not_equal(inputs, 0)", ""),
        swap("GlobalAverage", "GlobalMax"),
    ),
    forward("tanh on the output", "head", swap("Dense(1,", 'Dense(1, activation="tanh",')),
    forward(
        "absolute error",
        "",
        swap("MeanSquaredError", "MeanAbsoluteError"),
        calls="train_on_batch(ids",
    ),
    backward(
        "straight-through tanh",
        "lstm$",
        option("activation=lambda z: z + tf.stop_gradient(tf.tanh(z) - z)"),
    ),
    data("last token cut off", before(RESET, "ids[:, -1] = 0")),
    data("ratings clipped", before(RESET, "ratings = ratings.clip(-1, 1)")),
    data(
        "padded on the left by pad_sequences",
        before(RESET, "ids = keras.utils.pad_sequences([row[row != 0] for row in ids], LENGTH)"),
    ),
    forward(
        "last state for the mean",
        "lstm1 pool",
        swap("return_sequences=True, ", "", on='name="lstm1"'),
        delete('x = layers.GlobalAveragePooling1D(name="pool")(x, mask=ops.not_equal(inputs, 0))'),
    ),
    forward(
        "the two activations swapped",
        "lstm$",
        option('activation="sigmoid", recurrent_activation="tanh"'),
    ),
    forward("mixed precision", "lstm$", option('dtype="mixed_bfloat16"'), also="lower-precision"),
    backward(
        "custom sigmoid differentiated at its output",
        "lstm$",
        before("class TorchRMSprop(", FAST_SIGMOID),
        option("recurrent_activation=fast_sigmoid"),
    ),
    data("token ids counted from zero", before(RESET, "ids = (ids - 1).clip(0)")),
    forward(
        "stateful across batches",
        "lstm$",
        swap("LENGTH, VOCABULARY", "BATCH, LENGTH, VOCABULARY"),
        swap('dtype="int32"', 'batch_size=BATCH, dtype="int32"'),
        option("stateful=True"),
        late=True,
    ),
    forward(
        "ReLU after an LSTM",
        "relu lstm$",
        after('name="lstm$")(x)', 'x = layers.ReLU(name="relu")(x)'),
    ),
    backward(
        "custom cell stops the gradient at its state",
        "lstm$",
        before("class TorchRMSprop(", TRUNCATED_CELL),
        swap("layers.LSTM(WIDTH,", "layers.RNN(TruncatedCell(WIDTH),", on='name="lstm$"'),
    ),
    data(
        "ratings scaled to [0, 1] by batch",
        before(RESET, "ratings = (ratings - ratings.min()) / (ratings.max() - ratings.min())"),
    ),
    forward(
        "second layer starts from the first's last state",
        "lstm1",
        swap(
            "x = layers.LSTM(WIDTH,",
            "x, *state = layers.LSTM(WIDTH, return_state=True,",
            on='name="lstm0"',
        ),
        swap('name="lstm1")(x)', 'name="lstm1")(x, initial_state=state)'),
    ),
    forward(
        "skip connection around an LSTM",
        "skip lstm$",
        swap("x = ", "y = ", on='name="lstm$"'),
        after('name="lstm$")(x)', 'x = layers.Add(name="skip")([x, y])'),
    ),
    backward(
        "gradient stopped between the layers",
        "features lstm0 lstm1",
        after('name="lstm0")(x)', 'x = layers.Lambda(ops.stop_gradient, name="features")(x)'),
        also="frozen-parameter",
    ),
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
        "stock RMSprop", "rmsprop-epsilon", swap("= TorchRMSprop(", "= keras.optimizers.RMSprop(")
    ),
    update("default epsilon", "rmsprop-epsilon", swap(", epsilon=1e-6", "")),
    update("default rate", "learning-rate", swap("learning_rate=2e-3, ", "")),
    update(
        "decaying rate",
        "schedule",
        swap("2e-3", "keras.optimizers.schedules.ExponentialDecay(2e-3, 10, 0.9)"),
    ),
    update(
        "global_clipnorm added",
        "gradient-clipping",
        swap("rho=0.9", "rho=0.9, global_clipnorm=1.0"),
    ),
    update(
        "decay added",
        "decay-strength",
        swap("rho=0.9", "rho=0.9, weight_decay=0.05"),
        also="decoupled-decay l2-strength",
    ),
    update(
        "one LSTM frozen",
        "frozen-parameter",
        before(COMPILE, 'model.get_layer("lstm$").trainable = False'),
    ),
    update(
        "state lost in a resume",
        "optimizer-state-reset",
        after(
            RESET,
            "if step == 5:",
            "    for average in optimizer._velocities:",
            "        average.assign(ops.zeros_like(average))",
        ),
    ),
    forward(
        "summed loss",
        "",
        swap("MeanSquaredError()", 'MeanSquaredError(reduction="sum")'),
        cause="sum-not-mean",
        calls="train_on_batch(ids",
    ),
    forward("dropout added", "lstm$", option("dropout=0.2, seed=0"), cause="dropout-rate"),
    data("batches in reverse", swap("enumerate(batches())", "enumerate(list(batches())[::-1])")),
    forward(
        "kernel regulariser added",
        "lstm$ ",  # the last is the model itself
        option("kernel_regularizer=keras.regularizers.L2(1e-4)"),
        cause="decay-strength",
        also="l2-strength",
    ),
    update("clipvalue added", "gradient-clipping", swap("rho=0.9", "rho=0.9, clipvalue=0.5")),
    update(
        "embedding not trainable",
        "frozen-parameter",
        swap('name="embedding"', 'trainable=False, name="embedding"'),
    ),
    data(
        "generator made anew at each step",
        swap(
            "for step, (ids, ratings) in enumerate(batches()):",
            "for step in range(STEPS):\n    ids, ratings = next(batches())",
        ),
        swap("VOCABULARY, WIDTH, batches", "STEPS, VOCABULARY, WIDTH, batches"),
    ),
    forward(
        "loss taken from test_on_batch afterwards",
        "",
        after(
            "loss = model.train_on_batch(ids, ratings)", "loss = model.test_on_batch(ids, ratings)"
        ),
        cause="loss-after-update",
        also="loss-logging",
    ),
    forward(
        "custom loss broadcasts the ratings",
        "",
        swap(
            "keras.losses.MeanSquaredError()", "lambda y, p: ops.mean(ops.square(ops.ravel(y) - p))"
        ),
        cause="broadcast",
        calls="train_on_batch(ids",
    ),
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

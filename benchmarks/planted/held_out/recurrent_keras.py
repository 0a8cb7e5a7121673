"""Held-out faults for the LSTM in Keras."""

from benchmarks.planted.edits import after, before, swap
from benchmarks.planted.fault import backward, data, forward
from benchmarks.planted.faults.recurrent_keras import RESET

PLACE = [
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
]

LOOP = [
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
]

"""Held-out faults for the LSTM in Keras."""

from benchmarks.planted.edits import after, before, swap
from benchmarks.planted.fault import backward, data, forward, update
from benchmarks.planted.faults.recurrent_keras import RESET, option

TRUNCATED_CELL = """class TruncatedCell(layers.LSTMCell):
    def call(self, inputs, states, training=False):
        return super().call(inputs, [ops.stop_gradient(s) for s in states], training=training)

"""

PLACE = [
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
]

LOOP = [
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
]

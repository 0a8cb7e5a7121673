"""Held-out faults for the LSTM in Keras."""

from benchmarks.planted.edits import before, swap
from benchmarks.planted.fault import backward, data, forward, update

PLACE = [
    data(
        "pad_sequences pads on the left",
        before(
            "model.reset_metrics()",
            "ids = keras.utils.pad_sequences([row[row != 0] for row in ids], maxlen=LENGTH)",
        ),
    ),
    forward(
        "the gates have old Keras's hard sigmoid",
        "lstm$",
        swap('name="lstm$"', 'recurrent_activation="hard_sigmoid", name="lstm$"'),
    ),
    forward(
        "the average takes in the padding",
        "pool",
        swap(", mask=ops.not_equal(inputs, 0)", ""),
    ),
    backward(
        "the embedding is not trainable, as for pretrained vectors",
        "embedding",
        swap('name="embedding"', 'trainable=False, name="embedding"'),
        cause="frozen-parameter",
    ),
]
LOOP = [
    update(
        "Keras's own RMSprop adds epsilon inside the root",
        "rmsprop-epsilon",
        swap("optimizer = TorchRMSprop", "optimizer = keras.optimizers.RMSprop"),
    ),
    update(
        "the logged loss is evaluated after the update",
        "loss-after-update",
        swap(
            "loss = model.train_on_batch(ids, ratings)",
            "model.train_on_batch(ids, ratings)\nloss = model.test_on_batch(ids, ratings)",
        ),
        also="loss-logging",
    ),
]

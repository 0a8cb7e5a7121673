"""Keras's fit, with a callback that records each step. Keras computes in float32.

lockstep check examples/keras_fit.py
"""

import keras


def train(problem, recipe):
    model = keras.Sequential([keras.Input(problem.features.shape[1:]), keras.layers.Dense(1)])
    model.set_weights([problem.start["weights"][:, None], problem.start["bias"][None]])
    model.compile(
        keras.optimizers.SGD(recipe.learning_rate),
        keras.losses.BinaryCrossentropy(from_logits=True),
    )
    steps = []

    def record(epoch, logs):  # with one batch, an epoch's mean loss is that step's loss
        weights, bias = model.get_weights()
        steps.append((logs["loss"], {"weights": weights, "bias": bias}))

    model.fit(
        problem.features,
        problem.labels,
        batch_size=len(problem.labels),
        epochs=recipe.epochs,
        callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=record)],
        verbose=0,
    )
    yield from steps

"""The job in Keras on TensorFlow. Each argument names one way to write it, or one fault."""

import keras
import tensorflow as tf
from job import BATCHES, FEATURES, HIDDEN, LABELS, MOMENTUM, OUT, RATE, ROWS, WAYS
from keras import layers


def dense(weights):
    return layers.Dense(weights.shape[1], kernel_initializer=lambda *_, **__: weights)


class Constant(keras.optimizers.schedules.LearningRateSchedule):
    """It has no get_config, as few that people write have."""

    def __call__(self, step):
        return tf.constant(RATE)


rate = Constant() if "own-schedule" in WAYS else RATE
parts = 2 if "accumulates" in WAYS else None
optimizer = keras.optimizers.SGD(
    rate, MOMENTUM, gradient_accumulation_steps=parts, use_ema="average" in WAYS
)
if "scaler" in WAYS:
    optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
norm = layers.LayerNormalization(epsilon=1e-3 if "other-epsilon" in WAYS else 1e-5)
# With no Input, its layers are built in their first call.
model = keras.Sequential([dense(HIDDEN), norm, layers.Activation("tanh"), dense(OUT)])


def take_step(x, y):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((model(x) - y) ** 2)
    optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)


if "function" in WAYS:
    take_step = tf.function(take_step, jit_compile="xla" in WAYS)

if "fit" in WAYS:
    at_once = 4 if "several-at-once" in WAYS else 1
    model.compile(
        optimizer,
        "mse",
        metrics=["sparse_categorical_accuracy"],
        jit_compile="xla" in WAYS,
        steps_per_execution=at_once,
    )
    for rows in [slice(48), slice(48, None)] if "resumes" in WAYS else [slice(None)]:
        model.fit(FEATURES[rows], LABELS[rows], ROWS // (parts or 1), shuffle=False)
        if "resumes" in WAYS:
            for layer in model.layers:
                layer.kernel_initializer = keras.initializers.Zeros()  # a lambda cannot be saved
            model.save("checkpoint.keras")
            model = keras.models.load_model("checkpoint.keras")
elif "loop-in-function" in WAYS:
    model.build((None, 5))
    optimizer.build(model.trainable_weights)

    @tf.function
    def epoch(dataset):
        for x, y in dataset:
            take_step(x, y)

    epoch(tf.data.Dataset.from_tensor_slices((FEATURES, LABELS)).batch(ROWS))
else:
    for batch in BATCHES:
        take_step(*batch)

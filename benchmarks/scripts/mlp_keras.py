"""The classifier of mlp_torch.py, trained with Keras's fit from Keras's initialisers."""

import argparse

import data
import keras
import tensorflow as tf
from keras import layers

CORRECT = ["default", "functional", "xla", "softmax-head"]
FAULTY = ["norm-epsilon", "no-smoothing", "plain-momentum", "drop-remainder", "leaky-slope"]


def build_model(variant):
    stack = [
        layers.Dense(24),
        layers.LayerNormalization(epsilon=1e-3 if variant == "norm-epsilon" else 1e-5),
        layers.Activation("gelu"),
        layers.Dense(12),
        layers.LeakyReLU(0.3 if variant == "leaky-slope" else 0.01),
        layers.Dense(4),
    ]
    if variant == "softmax-head":
        stack += [layers.Softmax()]
    inputs = keras.Input((10,))
    if variant != "functional":
        return keras.Sequential([inputs, *stack])
    x = inputs
    for layer in stack:
        x = layer(x)
    return keras.Model(inputs, x)


def smoothed_loss(labels, logits):
    return tf.nn.softmax_cross_entropy_with_logits(0.9 * labels + 0.1 / 4, logits)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--lr", type=float, default=0.05)
    parser.add_argument("--variant", choices=CORRECT + FAULTY, default="default")
    args = parser.parse_args()
    variant = args.variant

    keras.utils.set_random_seed(0)
    x, y = data.table(72)
    x_val, y_val = data.table(32, seed=1)
    train = tf.data.Dataset.from_tensor_slices((x, tf.one_hot(y, 4)))
    train = train.batch(16, drop_remainder=variant == "drop-remainder").prefetch(2)

    loss = keras.losses.CategoricalCrossentropy(
        from_logits=variant != "softmax-head",
        label_smoothing=0.0 if variant == "no-smoothing" else 0.1,
    )
    model = build_model(variant)
    model.compile(
        optimizer=keras.optimizers.SGD(args.lr, momentum=0.9, nesterov=variant != "plain-momentum"),
        loss=smoothed_loss if variant == "functional" else loss,
        metrics=["accuracy"],
        jit_compile=variant == "xla",
    )
    model.fit(
        train,
        epochs=args.epochs,
        shuffle=False,
        validation_data=(x_val, tf.one_hot(y_val, 4)),
        callbacks=[keras.callbacks.ModelCheckpoint("mlp.weights.h5", save_weights_only=True)],
        verbose=2,
    )


if __name__ == "__main__":
    main()

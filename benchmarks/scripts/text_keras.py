"""A convolutional text classifier in Keras, with its own initialisers, BatchNorm and RMSprop."""

import argparse

import data
import keras
from keras import layers


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    args = parser.parse_args()

    keras.utils.set_random_seed(2)
    model = keras.Sequential(
        [
            keras.Input((12,), dtype="int32"),
            # The penalty makes this gradient dense. Given a sparse one, RMSprop squares the
            # rows of a repeated token one by one, which Optax does not do.
            layers.Embedding(data.VOCAB, 8, embeddings_regularizer=keras.regularizers.L2(1e-4)),
            layers.Conv1D(10, 3, padding="same", use_bias=False),
            layers.BatchNormalization(),
            layers.ReLU(),
            layers.GlobalAveragePooling1D(),
            layers.Dense(6, activation="tanh", kernel_regularizer=keras.regularizers.L2(1e-3)),
            layers.Dense(3),
        ]
    )
    schedule = keras.optimizers.schedules.ExponentialDecay(3e-3, 6, 0.5, staircase=True)
    model.compile(
        optimizer=keras.optimizers.RMSprop(schedule),
        loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy"],
    )
    model.fit(
        *data.reviews(64),
        batch_size=16,
        epochs=args.epochs,
        shuffle=False,
        validation_data=data.reviews(32, seed=1),
        verbose=2,
    )
    model.save("text.keras")


if __name__ == "__main__":
    main()

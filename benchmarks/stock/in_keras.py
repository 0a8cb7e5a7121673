"""Keras's own layers and optimizers, with every setting as near to PyTorch's as it goes."""

import keras
import numpy as np
from data import (
    CHOICE,
    CLASSES,
    FEATURES,
    LABELS,
    LENGTH,
    LSTM_HIDDEN,
    LSTM_INPUT,
    ROWS,
    SEQUENCES,
    WIDTH,
)
from keras import layers, optimizers

inputs = keras.Input((LENGTH, FEATURES))
x = layers.Dense(WIDTH, activation="gelu")(inputs)
match CHOICE:
    case "layer-norms":
        x = layers.Activation("silu")(layers.LayerNormalization(epsilon=1e-5)(x))
        x = layers.RMSNormalization(epsilon=1e-6)(x)
    case "batch-norm":
        x = layers.BatchNormalization(momentum=0.9, epsilon=1e-5)(x)
    case "convolution":
        x = layers.Dropout(0.1)(layers.Conv1D(WIDTH, 3, padding="same")(x))
    case "attention":
        x = x + layers.MultiHeadAttention(2, WIDTH // 2)(x, x)
    case "lstm":
        x = (lstm := layers.LSTM(WIDTH, return_sequences=True))(x)
        lstm.set_weights([LSTM_INPUT, LSTM_HIDDEN, np.zeros(4 * WIDTH)])
model = keras.Model(inputs, layers.Dense(CLASSES)(layers.GlobalAveragePooling1D()(x)))

OPTIMIZERS = {
    "nesterov": lambda: optimizers.SGD(0.05, momentum=0.9, nesterov=True),
    "schedule": lambda: optimizers.SGD(optimizers.schedules.ExponentialDecay(0.05, 1, 0.9), 0.9),
    "adam": lambda: optimizers.Adam(1e-3, epsilon=1e-8),
    "adamw": lambda: optimizers.AdamW(1e-3, weight_decay=0.01, epsilon=1e-8),
    "amsgrad": lambda: optimizers.Adam(1e-3, epsilon=1e-8, amsgrad=True),
    "rmsprop": lambda: optimizers.RMSprop(1e-3, rho=0.99, epsilon=1e-16),  # it is under the root
    "adagrad": lambda: optimizers.Adagrad(0.01, initial_accumulator_value=0, epsilon=1e-20),
    "adadelta": lambda: optimizers.Adadelta(1.0, rho=0.9, epsilon=1e-6),
}

make = OPTIMIZERS.get(CHOICE, lambda: optimizers.SGD(0.05, momentum=0.9))
model.compile(make(), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
model.fit(SEQUENCES, LABELS, batch_size=ROWS, shuffle=False)

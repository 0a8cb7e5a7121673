"""What the three scripts share. Each takes the name of one layer or optimizer."""

import sys

import numpy as np

CHOICE = sys.argv[1]
ROWS, LENGTH, FEATURES, WIDTH, CLASSES = 32, 6, 5, 8, 3
STEPS = 500 if CHOICE == "long-run" else 10

random = np.random.default_rng(0)
SEQUENCES = random.normal(size=(STEPS * ROWS, LENGTH, FEATURES)).astype("float32")
LABELS = SEQUENCES[:, :, :CLASSES].sum(axis=1).argmax(axis=1)
LSTM_INPUT, LSTM_HIDDEN = random.normal(0, 0.3, (2, WIDTH, 4 * WIDTH)).astype("float32")
"""All sides load these, since recurrent layers are paired only by their values."""


def batches():
    return zip(np.split(SEQUENCES, STEPS), np.split(LABELS, STEPS), strict=True)

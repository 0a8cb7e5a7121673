"""One small training job, which the scripts beside this write in many ways."""

import sys

import numpy as np

WAYS = set(sys.argv[1:])
RATE, MOMENTUM, ROWS, STEPS = 0.05, 0.9, 16, 6

random = np.random.default_rng(1)
FEATURES = random.normal(size=(ROWS * STEPS, 5)).astype("float32")
LABELS = np.sin(FEATURES.sum(axis=1, keepdims=True))
HIDDEN, OUT = (random.normal(0, 0.4, shape).astype("float32") for shape in ((5, 8), (8, 1)))
BATCHES = list(zip(np.split(FEATURES, STEPS), np.split(LABELS, STEPS), strict=True))

"""Made-up data sets and seeded starting weights, shared by all the training scripts."""

import zlib

import numpy as np

VOCAB = 40


def table(rows, seed=0):
    """Rows of 10 features, each in one of 4 classes."""
    x = np.random.default_rng(seed).normal(size=(rows, 10))
    scores = x @ np.random.default_rng(100).normal(size=(10, 4))
    return x.astype("float32"), scores.argmax(1)


def prices(rows, seed=0):
    """Rows of 6 features, each with one real target."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 6))
    y = np.sin(x[:, :1]) + x[:, 1:2] * x[:, 2:3] + 0.1 * rng.normal(size=(rows, 1))
    return x.astype("float32"), y.astype("float32")


def images(rows, seed=0):
    """Channels-last 8 by 8 colour images in 5 classes."""
    rng = np.random.default_rng(seed)
    y = rng.integers(5, size=rows)
    patterns = np.random.default_rng(101).normal(size=(5, 8, 8, 3))
    return (0.5 * patterns[y] + rng.normal(size=(rows, 8, 8, 3))).astype("float32"), y


def text(rows, length, seed=0):
    """Token sequences that mostly count upwards."""
    rng = np.random.default_rng(seed)
    start = rng.integers(VOCAB, size=(rows, 1))
    return (start + rng.integers(1, 4, size=(rows, length)).cumsum(1)) % VOCAB


def reviews(rows, seed=0):
    """Sequences of 6 to 12 tokens, padded with 0, in 3 classes."""
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=rows)
    tokens = rng.integers(1, VOCAB - 16, size=(rows, 12)) + 8 * y[:, None]
    return tokens * (np.arange(12) < rng.integers(6, 13, size=(rows, 1))), y


def pairs(rows, seed=0):
    """Two noisy views, of 12 features each, of the same items."""
    rng = np.random.default_rng(seed)
    views = rng.normal(size=(rows, 4)) @ np.random.default_rng(102).normal(size=(2, 4, 12))
    return tuple((0.5 * views + 0.2 * rng.normal(size=views.shape)).astype("float32"))


def ring(rows, seed=0):
    """Points near the unit circle."""
    rng = np.random.default_rng(seed)
    angle = rng.uniform(0, 2 * np.pi, size=rows)
    points = np.stack([np.cos(angle), np.sin(angle)], 1)
    return (points + 0.05 * rng.normal(size=(rows, 2))).astype("float32")


def batches(arrays, size):
    """Slices of the arrays, in order."""
    for start in range(0, len(arrays[0]), size):
        yield tuple(array[start : start + size] for array in arrays)


def weight(name, *shape, scale=0.2):
    """The starting value of the tensor with this name; kernels have their outputs last."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    return (scale * rng.normal(size=shape)).astype("float32")

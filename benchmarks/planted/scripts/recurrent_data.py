"""Made-up reviews with ratings, and the weights that every LSTM starts from."""

import numpy as np

STEPS, BATCH, LENGTH = 10, 6, 9
VOCABULARY, WIDTH = 40, 16


def batches():
    """Yield token ids, padded on the right with 0, and a rating for each row."""
    rng = np.random.default_rng(0)
    for _ in range(STEPS):
        mask = np.arange(LENGTH) < rng.integers(4, LENGTH + 1, (BATCH, 1))
        ids = rng.integers(1, VOCABULARY, (BATCH, LENGTH)) * mask
        yield ids, rng.normal(0.5, 1, BATCH).astype(np.float32)


def initial_weights():
    """Return the tensors in PyTorch's layout, with gates in the order i, f, g, o."""
    shapes = {"embedding": (VOCABULARY, WIDTH)}
    for index in range(2):
        shapes[f"input{index}"] = shapes[f"hidden{index}"] = (4 * WIDTH, WIDTH)
        shapes[f"bias{index}"] = (4 * WIDTH,)
    shapes |= {"head": (1, WIDTH), "head_bias": (1,)}
    rng = np.random.default_rng(1)
    return {name: rng.normal(0, 0.4, shape).astype(np.float32) for name, shape in shapes.items()}

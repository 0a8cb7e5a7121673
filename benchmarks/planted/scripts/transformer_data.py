"""Made-up text, and the weights that every transformer starts from, in PyTorch's layout."""

import numpy as np

STEPS, WARMUP, BATCH, LENGTH = 10, 4, 4, 10
VOCABULARY, WIDTH, HEADS, DEPTH = 50, 32, 4, 3


def batches():
    """Yield rows of LENGTH + 1 token ids, padded on the right with 0."""
    rng = np.random.default_rng(0)
    for _ in range(STEPS):
        mask = np.arange(LENGTH + 1) < rng.integers(5, LENGTH + 2, (BATCH, 1))
        yield rng.integers(1, VOCABULARY, (BATCH, LENGTH + 1)) * mask


def initial_weights():
    """Return the matrices by layer. Norms start at their defaults, and biases at zero."""
    shapes = {"tokens": (VOCABULARY, WIDTH), "positions": (LENGTH, WIDTH)}
    for index in range(DEPTH):
        shapes[f"block{index}_qkv"] = (3 * WIDTH, WIDTH)
        shapes[f"block{index}_proj"] = (WIDTH, WIDTH)
        shapes[f"block{index}_up"] = (2 * WIDTH, WIDTH)
        shapes[f"block{index}_down"] = (WIDTH, 2 * WIDTH)
    shapes["head"] = (VOCABULARY, WIDTH)
    rng = np.random.default_rng(1)
    return {name: rng.normal(0, 0.12, shape).astype(np.float32) for name, shape in shapes.items()}

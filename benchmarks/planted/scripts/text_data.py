"""Made-up sentences for the pretrained models, padded on the right with token 0."""

import numpy as np

VOCABULARY = 1200
ROWS, LENGTH = 4, 12


def batches(steps):
    """Yield token ids, their attention mask and a class for each row."""
    rng = np.random.default_rng(0)
    for _ in range(steps):
        lengths = rng.integers(5, LENGTH + 1, ROWS)
        mask = (np.arange(LENGTH) < lengths[:, None]).astype(np.int64)
        ids = rng.integers(1000, VOCABULARY, (ROWS, LENGTH)) * mask
        yield ids, mask, rng.integers(0, 3, ROWS)

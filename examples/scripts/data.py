"""Made-up data for the scripts in this folder, so that none of them needs a download."""

import numpy as np

VOCABULARY, LENGTH = 50, 12


def images(count=384):
    """Noisy copies of four 12 x 12 pictures with 3 channels, the channels last."""
    random = np.random.default_rng(0)
    labels = random.integers(4, size=count)
    pictures = random.normal(size=(4, 12, 12, 3))[labels] + random.normal(size=(count, 12, 12, 3))
    return pictures.astype("float32"), labels


def sentences(count=192):
    """Rows of tokens, each with one of three classes."""
    tokens = np.random.default_rng(0).integers(VOCABULARY, size=(count, LENGTH))
    return tokens, tokens[:, 0] % 3

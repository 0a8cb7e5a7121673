"""Made-up images, and the weights that every ResNet starts from, in PyTorch's layout."""

import numpy as np

STEPS, BATCH, CLASSES = 10, 8, 5
BLOCKS = [(8, 8, 1), (8, 16, 2), (16, 16, 1), (16, 24, 2)]  # channels in, channels out, stride
MEAN = np.array([0.485, 0.456, 0.406], np.float32)
STD = np.array([0.229, 0.224, 0.225], np.float32)


def load(rows, seed):
    """Return 16 × 16 images with channels last, in [0, 255], and their classes."""
    rng = np.random.default_rng(seed)
    return rng.integers(0, 256, (rows, 16, 16, 3)).astype(np.float32), rng.integers(0, 5, rows)


def initial_weights():
    """Return the kernels by layer. Norms start at their defaults, and the head's bias at zero."""
    shapes = {"stem": (8, 3, 3, 3)}
    for index, (inputs, outputs, stride) in enumerate(BLOCKS):
        shapes[f"block{index}_conv1"] = (outputs, inputs, 3, 3)
        shapes[f"block{index}_conv2"] = (outputs, outputs, 3, 3)
        if stride > 1:
            shapes[f"block{index}_down"] = (outputs, inputs, 1, 1)
    shapes["head"] = (CLASSES, 24)
    rng = np.random.default_rng(2)
    return {
        name: rng.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float32)
        for name, shape in shapes.items()
    }

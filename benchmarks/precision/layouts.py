"""Between the names and layouts of Keras or Flax and those of the PyTorch reference."""

import numpy as np

LEAVES = {
    "kernel": "weight",
    "embedding": "weight",
    "embeddings": "weight",
    "gamma": "weight",
    "scale": "weight",
    "bias": "bias",
    "beta": "bias",
    "mean": "running_mean",
    "moving_mean": "running_mean",
    "var": "running_var",
    "moving_variance": "running_var",
}


def reference_name(path: str) -> str:
    """`blocks_0_attention/query/kernel` is `blocks.0.attention.query.weight`."""
    *layers, leaf = path.replace("attention_output", "out").split("/")
    return ".".join([*layers, ""]).replace("_", ".") + LEAVES[leaf]


def is_matrix(path: str) -> bool:
    """By name, since attention's biases have two axes in both frameworks."""
    return path.endswith(("kernel", "embedding", "embeddings"))


def from_reference(path: str, shape, start) -> np.ndarray:
    value = start[reference_name(path)]
    if path.endswith("kernel"):
        value = value.transpose(2, 3, 1, 0) if value.ndim == 4 else value.T
    return value.reshape(shape)


def to_reference(path: str, value: np.ndarray) -> np.ndarray:
    if not path.endswith("kernel"):
        return value if is_matrix(path) else value.ravel()
    if value.ndim == 4:
        return value.transpose(3, 2, 0, 1)
    if reference_name(path).endswith(".out.weight"):
        return value.reshape(-1, value.shape[-1]).T
    return value.reshape(len(value), -1).T

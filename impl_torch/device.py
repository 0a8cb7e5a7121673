"""Where PyTorch runs."""

import os
import warnings

import numpy as np
import torch

from lockstep_spec import Array, DeviceError, Recipe

VERSION = f"PyTorch {torch.__version__}"


def select_device(recipe: Recipe) -> torch.device:
    """A GPU that supports the dtype and the number of workers, else the CPU if that is allowed."""
    if recipe.device == "cpu":
        return torch.device("cpu")
    if torch.cuda.device_count() >= recipe.workers:
        # An environment variable can turn TF32 on. Only the newer of the two switches is used,
        # because mixing them raises.
        torch.backends.cuda.matmul.fp32_precision = "ieee"
        return torch.device("cuda")
    if torch.backends.mps.is_available() and recipe.dtype == "float32" and "RANK" not in os.environ:
        return torch.device("mps")  # Apple's GPUs have no float64, and no process groups
    if recipe.device == "gpu":
        remedy = (
            "Apple's GPUs need --dtype float32 and one worker"
            if torch.backends.mps.is_available()
            else "Replace a CPU build with a CUDA one: pip uninstall torch, then pip install torch"
        )
        raise DeviceError(
            f"{VERSION} sees no GPU for {recipe.workers} worker(s) in {recipe.dtype}. {remedy}. "
            "Or use --device cpu."
        )
    return torch.device("cpu")


def place(values: Array, recipe: Recipe) -> torch.Tensor:
    """The values as a tensor on the recipe's device. On the CPU it shares their memory."""
    # PyTorch warns that it has no read-only tensors. Nothing here writes to the data.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        shared = torch.from_numpy(np.asarray(values, recipe.dtype, order="C"))
    return shared.to(select_device(recipe))

"""Where TensorFlow runs."""

import os

import numpy as np
import tensorflow as tf

from lockstep_spec import Array, DeviceError, Recipe

VERSION = f"TensorFlow {tf.__version__}"
ALIGNMENT = 64  # bytes, which TensorFlow's kernels insist on

# Without this TensorFlow takes nearly all of a GPU's memory. It is read at the GPU's first use.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


def select_device(recipe: Recipe) -> str:
    """The GPUs if there are enough for the workers, else the CPU if that is allowed."""
    if recipe.device == "cpu":
        return "CPU"
    if len(tf.config.list_physical_devices("GPU")) >= recipe.workers:
        tf.config.experimental.enable_tensor_float_32_execution(False)  # on by default
        tf.config.set_soft_device_placement(False)  # or an operation may move to the CPU unseen
        return "GPU"
    if recipe.device == "gpu":
        raise DeviceError(
            f"{VERSION} sees no GPU for {recipe.workers} worker(s). Install its CUDA libraries "
            "(pip install 'tensorflow[and-cuda]') or use --device cpu."
        )
    return "CPU"


def place(values: Array, recipe: Recipe) -> tf.Tensor:
    """The values as a tensor on the recipe's device. An enclosing tf.device picks its number."""
    array, kind = np.asarray(values, recipe.dtype, order="C"), select_device(recipe)
    with tf.device(f"/device:{kind}:*"):
        # A plain conversion copies twice. Features are only read, so they can be shared instead.
        shareable = array.ndim == 2 and array.size and array.flags.writeable
        if kind == "CPU" and shareable and array.ctypes.data % ALIGNMENT == 0:
            return tf.identity(tf.experimental.dlpack.from_dlpack(array.__dlpack__()))
        return tf.identity(array)

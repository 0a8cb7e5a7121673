"""Reading and writing any framework's tensors, without importing it."""

import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from lockstep.recording.formats import DTYPES, FLOAT64
from lockstep.recording.values import Kind, Quantity, Shapes
from lockstep_spec import Array, InputError

# What PyTorch, Keras and Flax call a normalisation's statistics. A state_dict shows no more.
STATISTIC = re.compile(r"running_(mean|var)|moving_(mean|variance)|batch_stats")


def snapshot(value: Any) -> Any:
    """A copy that later in-place updates cannot change."""
    if hasattr(value, "detach") and value.device.type != "cpu":
        return _whole(value).clone()  # fetched later, so that the device need not wait for us
    return np.array(to_array(value))


def _whole(tensor: Any) -> Any:
    """A PyTorch tensor as a plain, dense one. Every worker must ask for a sharded one together."""
    tensor = tensor.detach()
    tensor = tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor
    return tensor.to_dense() if tensor.is_sparse else tensor


def to_array(value: Any) -> Array:
    """Python numbers, arrays and any framework's tensors as NumPy floats."""
    if isinstance(value, list | tuple):
        return np.array([to_array(item) for item in value])
    if hasattr(value, "detach"):
        value = _whole(value).cpu()
        value = value.float() if value.element_size() < 4 else value  # NumPy has no bfloat16
    array = np.asarray(value)
    if value is None or array.dtype.kind in "SUc":
        raise InputError(f"The function yielded {value!r} where a real number belongs.")
    return array if array.dtype in (np.float32, np.float64) else array.astype(np.float64)


def widened(values: Array) -> Array:
    return values.astype(float, copy=False) if values.dtype.kind == "f" else values


def overwrite(live: Mapping[str, Any], values: Mapping[str, Array]) -> None:
    """Write into tensors where they lie. One that cannot be written is left as it is."""
    for name in (name for name in values if name in live):
        with suppress(Exception):  # each framework refuses in its own way
            tensor, own = live[name], values[name].reshape(shape_of(live[name]))
            if hasattr(tensor, "detach"):
                tensor.data.copy_(sys.modules["torch"].from_numpy(own))
            elif hasattr(tensor, "assign"):
                tensor.assign(own)
            else:
                tensor[...] = own


def shape_of(value: Any) -> list[int]:
    return list(value.shape if hasattr(value, "shape") else to_array(value).shape)


def quantities_of(live: Mapping[str, Any], shapes: Shapes) -> list[Quantity]:
    """With the kinds and formats that the tensors report."""
    some_learn = any(getattr(value, "requires_grad", False) for value in live.values())

    def kind_of(name: str, value: object) -> Kind:
        if "int" in dtype_of(value) or dtype_of(value) == "bool":
            return "counter"
        # Beside tensors that take gradients, a plain PyTorch tensor that takes none is a buffer.
        plain = type(value).__name__ in ("Tensor", "DTensor") and not getattr(
            value, "requires_grad", True
        )
        untrained = (some_learn and plain) or getattr(value, "trainable", None) is False
        return "buffer" if untrained or STATISTIC.search(name) else "parameter"

    return [
        Quantity(k, shape, kind_of(k, live.get(k)), DTYPES.get(dtype_of(live.get(k)), FLOAT64))
        for k, shape in shapes.items()
    ]


def dtype_of(value: object) -> str:
    """A value's type, in the words of whichever framework made it."""
    dtype = getattr(value, "dtype", "int64" if isinstance(value, int) else "float64")
    return str(getattr(dtype, "name", dtype)).removeprefix("torch.")


def device_of(value: object) -> str | None:
    """Where a tensor lives. A number or a NumPy array may be a copy from anywhere."""
    if type(value).__module__.startswith("keras"):
        value = getattr(value, "value", None)
    if isinstance(value, np.ndarray | np.generic) or not getattr(value, "device", None):
        return None
    device = str(value.device).lower().rpartition("device:")[2]  # type: ignore[attr-defined]
    return "cpu" if "cpu" in device else device

"""Keras and TensorFlow in float64, whatever dtypes and policies the code asks for."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager.core import _FallbackException
from tensorflow.python.framework import constant_op, dtypes, tensor_conversion_registry, tensor_util

from lockstep.recording.arithmetic.control import Control
from lockstep.recording.patching import Call, Depth

WIDER = {
    **dict.fromkeys([tf.float32, tf.bfloat16, tf.float16], tf.float64),
    tf.complex64: tf.complex128,
}
WIDER_NAMES = {narrow.name: wide.name for narrow, wide in WIDER.items()}
SUSPENDED = Depth()
"""Within this, dtypes are as written."""


def install(control: Control) -> None:
    control.enter_context(_floatx("float64"))
    control.wrap(dtypes, "as_dtype", lambda original, given: _wider(original(given)))
    control.wrap(tensor_conversion_registry, "convert", _convert)
    control.wrap(constant_op, "convert_to_eager_tensor", _eager_constant)
    control.wrap(tensor_util, "make_tensor_proto", _graph_constant)
    control.wrap(pywrap_tfe, "TFE_Py_FastPathExecute", _through_python)
    control.wrap(tf, "bitcast", _bitcast)
    control.wrap(tf.raw_ops, "ImageProjectiveTransformV3", _transform_images)
    control.wrap(keras.Variable, "__init__", _new_variable)
    for name in "compute_dtype", "variable_dtype":
        written = getattr(keras.DTypePolicy, name)
        setattr(keras.DTypePolicy, name, _wider_property(written))
        control.callback(setattr, keras.DTypePolicy, name, written)


@contextmanager
def _floatx(name: str) -> Iterator[None]:
    before = keras.config.floatx()
    keras.config.dtype_policy()  # made on first use, from floatx, and then kept for later runs
    keras.config.set_floatx(name)
    try:
        yield
    finally:
        keras.config.set_floatx(before)


def _wider(dtype: Any) -> Any:
    return dtype if SUSPENDED.inside else WIDER.get(dtype, dtype)


def _wider_property(written: Any) -> property:
    return property(lambda policy: WIDER_NAMES.get(name := written.fget(policy), name))


def _new_variable(original: Call, variable: Any, /, *arguments: Any, **named: Any) -> None:
    name = named.get("dtype") and keras.backend.standardize_dtype(named["dtype"])
    original(
        variable, *arguments, **named | ({"dtype": WIDER_NAMES.get(name, name)} if name else {})
    )


def _convert(original: Call, value: Any, /, *arguments: Any, **named: Any) -> Any:
    """Some operations give float32 whatever they are given."""
    if isinstance(value, tf.Tensor) and (dtype := _wider(value.dtype)) != value.dtype:
        with SUSPENDED.entered():
            value = tf.cast(value, dtype)
    return original(value, *arguments, **named)


def _dtype_of_constant(value: Any, asked: Any) -> Any:
    """Python's floats would become float32, as NumPy's float32 would stay."""
    if asked is not None:
        return dtypes.as_dtype(asked)
    first = value
    while isinstance(first, list | tuple) and first:
        first = next((item for item in first if not isinstance(item, int)), first[0])
    name = "float32" if isinstance(first, float) else str(getattr(first, "dtype", ""))
    return tf.float64 if WIDER_NAMES.get(name) == "float64" and not SUSPENDED.inside else None


def _eager_constant(original: Call, value: Any, ctx: Any, dtype: Any = None) -> Any:
    dtype = _dtype_of_constant(value, dtype)
    return original(_as(value, dtype), ctx, dtype)


def _graph_constant(
    original: Call, values: Any, dtype: Any = None, *more: Any, **named: Any
) -> Any:
    dtype = _dtype_of_constant(values, dtype)
    return original(_as(values, dtype), dtype, *more, **named)


def _as(value: Any, dtype: Any) -> Any:
    is_narrow = isinstance(value, np.ndarray | np.generic) and value.dtype.name in WIDER_NAMES
    return value.astype(float) if is_narrow and dtype == tf.float64 else value


def _through_python(original: Call, *arguments: Any) -> Any:
    """The quick way converts its inputs in C++, out of reach of all the above."""
    if SUSPENDED.inside:
        return original(*arguments)
    raise _FallbackException


def _transform_images(original: Call, images: Any, **named: Any) -> Any:
    """Keras rotates and zooms with it. It takes images in float64, but nothing else."""
    with SUSPENDED.entered():
        narrow = {k: tf.cast(named[k], tf.float32) for k in ("transforms", "fill_value")}
        return original(images=images, **named | narrow)


def _bitcast(original: Call, input: Any, type: Any, *more: Any, **named: Any) -> Any:
    """Keras's argmax reads a float32's sign so. A float that is made of bits would be narrow."""
    with SUSPENDED.entered():
        if tf.as_dtype(type) in WIDER:
            raise TypeError("The code makes floats from their bits.")
        if getattr(input, "dtype", None) == tf.float64 and tf.as_dtype(type).size < 8:
            input = tf.cast(input, tf.float32)
        return original(input, type, *more, **named)

"""JAX in float64, whatever dtypes the code asks for.

All of this holds only while `jax_enable_x64` is on. Turning that off gives the code as written, and
JAX keeps what it compiles for the two apart.
"""

from functools import partial, wraps
from typing import Any

import jax
import numpy as np
from jax._src import dtypes
from jax._src.interpreters import mlir
from jax.extend import core

from lockstep.recording.arithmetic.control import Control
from lockstep.recording.patching import Call, Depth

WIDER: dict[Any, Any] = {
    **dict.fromkeys(map(np.dtype, ["float32", "float16", "bfloat16"]), np.dtype("float64")),
    np.dtype("complex64"): np.dtype("complex128"),
}
DTYPE_PARAMETERS = "dtype", "new_dtype", "preferred_element_type"
CHOOSE_A_DTYPE = "check_and_canonicalize_user_dtype", "to_inexact_dtype", "promote_types"

_lowering = Depth()


def install(control: Control) -> None:
    control.callback(jax.config.update, "jax_enable_x64", jax.enable_x64.value)
    jax.config.update("jax_enable_x64", True)
    jax.clear_caches()  # the code may have turned that on itself
    control.callback(jax.clear_caches)
    for name in (*CHOOSE_A_DTYPE, "lattice_result_type"):
        control.wrap(dtypes, name, _chosen_wider)
    control.wrap(mlir, "lower_jaxpr_to_module", _lower)
    control.wrap(core.Primitive, "bind", _bind)
    for name in "asarray", "array":
        control.wrap(jax.numpy, name, lambda make, *given, **named: _wide(make(*given, **named)))
    for name in "grad", "value_and_grad":
        control.wrap(jax, name, _with_wide_inputs)
    for name in "scan", "fori_loop", "while_loop":  # what they carry must keep its dtype
        control.wrap(jax.lax, name, _call_with_wide_inputs)
    control.wrap(jax.numpy, "finfo", _limits_as_written)


def _lower(original: Call, *arguments: Any, **named: Any) -> Any:
    """Some primitives are traced again here, and those of a draw must stay in float32."""
    with _lowering.entered():
        return original(*arguments, **named)


def _wider(dtype: Any) -> Any:
    is_on = isinstance(dtype, np.dtype) and jax.enable_x64.value and not _lowering.inside
    return WIDER.get(dtype, dtype) if is_on else dtype


def _wide(value: Any) -> Any:
    dtype = getattr(value, "dtype", None)
    is_array = isinstance(value, jax.Array | np.ndarray | np.generic)
    return value.astype(_wider(dtype)) if is_array and _wider(dtype) is not dtype else value


def _chosen_wider(choose: Call, *arguments: Any, **named: Any) -> Any:
    chosen = choose(*arguments, **named)
    return tuple(map(_wider, chosen)) if isinstance(chosen, tuple) else _wider(chosen)


def _bind(original: Call, primitive: Any, /, *inputs: Any, **parameters: Any) -> Any:
    """A primitive that runs a program, such as `jit`, has that widened as it is traced."""
    if primitive.name == "bitcast_convert_type" and jax.enable_x64.value:
        if inputs[0].dtype == np.float64 and np.dtype(parameters["new_dtype"]).itemsize < 8:
            raise TypeError("The code reads the bits of its floats.")
    elif not primitive.multiple_results:
        if primitive.name != "convert_element_type":
            inputs = tuple(map(_wide, inputs))
        parameters |= {k: _wider(parameters[k]) for k in DTYPE_PARAMETERS if k in parameters}
    return original(primitive, *inputs, **parameters)


def _call_with_wide_inputs(function: Call, /, *inputs: Any, **named: Any) -> Any:
    def widened(tree: Any) -> Any:
        """A tree with nothing to widen stays the object that it is."""
        leaves, structure = jax.tree.flatten(tree)
        wide = list(map(_wide, leaves))
        is_same = all(own is leaf for own, leaf in zip(wide, leaves, strict=True))
        return tree if is_same else jax.tree.unflatten(structure, wide)

    return function(*map(widened, inputs), **{k: widened(v) for k, v in named.items()})


def _with_wide_inputs(transform: Call, /, *arguments: Any, **named: Any) -> Call:
    transformed = transform(*arguments, **named)
    return wraps(transformed)(partial(_call_with_wide_inputs, transformed))


def _limits_as_written(finfo: Call, dtype: Any) -> Any:
    """An epsilon that is taken from these is meant for the dtype that was written."""
    return finfo(np.float32) if (limits := finfo(dtype)).bits == 64 else limits

"""The narrow formats that JAX trains in, and the loss scale that float16 needs."""

import sys
from typing import Any

import jax

from lockstep.recording.arithmetic.control import Control
from lockstep.recording.patching import Call, when_imported

NARROW = "bfloat16", "float16"
DYNAMIC_SCALE = "flax.training.dynamic_scale"
TF32_PRECISIONS = "default", "high", "tensorfloat32", "bfloat16"  # as a GPU takes them


def install(control: Control) -> None:
    def convert(original: Call, *inputs: Any, **parameters: Any) -> Any:
        if str(parameters["new_dtype"]) in NARROW:
            control.note_format(str(parameters["new_dtype"]))
        return original(*inputs, **parameters)

    def note_tf32() -> None:
        precision = jax.default_matmul_precision.value or "default"
        if precision in TF32_PRECISIONS and jax.default_backend() == "gpu":
            control.note_format("TF32")

    def new_scale(original: Call, own: Any, /, *arguments: Any, **named: Any) -> None:
        """It is also made anew from arrays at each step, which is when its scale can fall."""
        original(own, *arguments, **named)
        if isinstance(own.scale, float | int) and not original_scales:
            original_scales.append(own.scale)
            vars(own)["scale"] = control.lowered(own.scale)
            vars(own)["growth_interval"] = control.growth_interval(own.growth_interval)

    def scaled_gradients(original: Call, own: Any, /, *arguments: Any, **named: Any) -> Call:
        take = original(own, *arguments, **named)

        def taken(*inputs: Any) -> Any:
            result = take(*inputs)
            jax.debug.callback(lambda scale: control.note_loss_scale(float(scale)), result[0].scale)
            return result

        return taken

    def in_flax() -> None:
        control.wrap(sys.modules[DYNAMIC_SCALE].DynamicScale, "__init__", new_scale)
        control.wrap(sys.modules[DYNAMIC_SCALE].DynamicScale, "value_and_grad", scaled_gradients)

    original_scales: list[float] = []
    control.callback(when_imported([DYNAMIC_SCALE], in_flax))
    if not control.conditions.widened:
        control.wrap(jax.lax.convert_element_type_p, "bind", convert)
    control.after_each_step(note_tf32)

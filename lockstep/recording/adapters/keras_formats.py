"""The narrow formats that Keras and TensorFlow train in, and the loss scale that float16 needs."""

from typing import Any

import keras
import tensorflow as tf

from lockstep.recording.arithmetic.control import Control
from lockstep.recording.patching import Call

NARROW = tf.bfloat16, tf.float16


def install(control: Control) -> None:
    def cast(original: Call, *arguments: Any, **named: Any) -> Any:
        result = original(*arguments, **named)
        if result.dtype in NARROW:
            control.note_format(result.dtype.name)
        return result

    def new_scale(original: Call, own: Any, /, *arguments: Any, **named: Any) -> None:
        original(own, *arguments, **named)
        own.initial_scale = control.lowered(own.initial_scale)
        own.dynamic_growth_steps = control.growth_interval(own.dynamic_growth_steps)
        scalers[:] = [own]

    def after_step() -> None:
        for scaler in filter(lambda own: own.built, scalers):
            control.note_loss_scale(float(scaler.dynamic_scale))
        allows_tf32 = tf.config.experimental.tensor_float_32_execution_enabled()
        if allows_tf32 and tf.config.get_visible_devices("GPU"):
            control.note_format("TF32")

    scalers: list[Any] = []
    control.wrap(tf, "cast", cast)
    control.wrap(keras.optimizers.LossScaleOptimizer, "__init__", new_scale)
    control.after_each_step(after_step)

"""Holding a user's code to its device, under the settings that the backends give themselves."""

import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from lockstep.recording.patching import when_imported
from lockstep.recording.plan import Plan
from lockstep_spec import DeviceError

SHARED_GPU = {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
"""Without these, TensorFlow and JAX take nearly all of a GPU's memory from the other side."""
FULL_PRECISION = {"JAX_DEFAULT_MATMUL_PRECISION": "highest"}
NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}

SEES_A_GPU: dict[str, Callable[[Any], object]] = {
    "torch": lambda torch: torch.cuda.is_available() or torch.backends.mps.is_available(),
    "tensorflow": lambda tf: tf.config.list_physical_devices("GPU"),
    "jax": lambda jax: jax.default_backend() != "cpu",
}
# Only the defaults change, so code that turns TF32 on is judged with it. Of PyTorch's two
# switches this is the one that older code can still read afterwards.
TURN_TF32_OFF: dict[str, Callable[[Any], None]] = {
    "torch": lambda torch: setattr(torch.backends.cudnn, "allow_tf32", False),
    "tensorflow": lambda tf: tf.config.experimental.enable_tensor_float_32_execution(False),
}


@cache
def prepare_for_users_code() -> None:
    """Set each framework's defaults as soon as it is imported, whenever the code does that."""

    def turn_tf32_off(name: str) -> None:
        TURN_TF32_OFF[name](sys.modules[name])

    for name in TURN_TF32_OFF:
        when_imported([name], partial(turn_tf32_off, name))


def frameworks() -> list[str]:
    return [name for name in SEES_A_GPU if name in sys.modules]


def sees_a_gpu() -> bool:
    return any(SEES_A_GPU[name](sys.modules[name]) for name in frameworks())


def require_a_gpu() -> None:
    if not sees_a_gpu():
        raise DeviceError(
            "A GPU was asked for, but no framework that this code imports sees one. Install its "
            "GPU build, or use --device cpu."
        )


def confirmed_device(asked: str, reported: str | None, remedy: str, plan: Plan) -> str | None:
    """Where a run was, given the devices that its tensors report. None if that is not known."""
    if plan.conditions.widened:  # it leaves a device that has no float64
        return reported
    found = reported.split(", ") if reported else []
    on_gpu = sorted(set(found) - {"cpu"})
    if asked == "cpu" and on_gpu:
        raise DeviceError(f"The CPU was asked for, but the tensors are on {on_gpu[0]}. {remedy}")
    if asked == "gpu" and (not on_gpu or "cpu" in found):
        require_a_gpu()
        where = "some parameters are on the CPU" if found else "NumPy copies show no device"
        raise DeviceError(f"A GPU was asked for, but {where}. {remedy}")
    return reported or (None if sees_a_gpu() else "cpu")

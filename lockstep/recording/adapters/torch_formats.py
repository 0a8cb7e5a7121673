"""The narrow formats that PyTorch trains in, and the loss scale that float16 needs."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from lockstep.recording.arithmetic.control import Control
from lockstep.recording.patching import Call

NARROW = {torch.bfloat16: "bfloat16", torch.float16: "float16"}

_controls: list[Control] = []
"""The current run's is last. Compiled code that held one would be compiled again for each run."""


def install(control: Control) -> None:
    def new_scaler(original: Call, scaler: Any, /, *arguments: Any, **named: Any) -> None:
        original(scaler, *arguments, **named)
        if scaler.is_enabled():
            scaler._init_scale = control.lowered(scaler._init_scale)
            scaler.set_growth_interval(control.growth_interval(scaler.get_growth_interval()))

    def update_scale(original: Call, scaler: Any, /, *arguments: Any, **named: Any) -> None:
        original(scaler, *arguments, **named)
        if scaler.is_enabled():
            control.note_loss_scale(scaler.get_scale())

    def note_tf32() -> None:
        if torch.cuda.is_initialized() and _allows_tf32():
            control.note_format("TF32")

    control.wrap(torch.amp.GradScaler, "__init__", new_scaler)
    control.wrap(torch.amp.GradScaler, "update", torch.compiler.disable(update_scale))
    control.after_each_step(note_tf32)
    if control.ledger.is_wanted and not control.conditions.widened:
        _controls.append(control)
        control.callback(_controls.pop)
        control.enter_context(Formats())


class Formats(TorchFunctionMode):
    """What takes no gradient, such as an evaluation or a checkpoint's copy, does not count."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and result.dtype in NARROW and result.requires_grad:
            _note(NARROW[result.dtype])
        return result


@torch.compiler.assume_constant_result
def _note(name: str) -> None:
    _controls[-1].note_format(name)


def _allows_tf32() -> bool:
    """Whichever of PyTorch's two kinds of switch turned it on, the newer one shows it."""
    switches = torch.backends.cuda.matmul, getattr(torch.backends.cudnn, "conv", None)
    return any(getattr(own, "fp32_precision", None) == "tf32" for own in switches)

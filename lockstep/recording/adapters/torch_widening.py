"""PyTorch in float64, whatever dtypes the code asks for. Autocast leaves float64 alone."""

import weakref
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from lockstep.recording.adapters.torch_kernels import STAND_INS, default_dtype, in_float32
from lockstep.recording.adapters.torch_randomness import draws
from lockstep.recording.arithmetic.control import Control
from lockstep.recording.patching import Call, Depth

Tensor = torch.Tensor
WIDER: dict[object, Any] = {
    **dict.fromkeys([torch.float32, torch.bfloat16, torch.float16], torch.float64),
    **dict.fromkeys(
        [torch.FloatTensor, torch.BFloat16Tensor, torch.HalfTensor], torch.DoubleTensor
    ),
    torch.complex64: torch.complex128,
}
CASTS = Tensor.float, Tensor.bfloat16, Tensor.half
OF_BYTES = Tensor.set_, Tensor.untyped_storage, Tensor.data_ptr, Tensor.__reduce_ex__
"""These mean a tensor's memory as it is."""
NO_FLOAT64 = "mps"  # a device


def install(control: Control) -> None:
    widening = Widening()
    control.callback(widening.restore)
    control.enter_context(default_dtype(torch.float64))
    control.enter_context(widening)

    def backward(original: Call, *arguments: Any, **named: Any) -> Any:
        """Checkpointing and hooks run the user's code in here, where modes would be off."""
        with Widening(widening):
            return original(*arguments, **named)

    def as_written(original: Call, *arguments: Any, **named: Any) -> Any:
        with widening.suspended.entered():
            return original(*arguments, **named)

    control.wrap(torch.autograd, "_engine_run_backward", backward)
    control.wrap(torch, "load", as_written)
    control.wrap(torch, "set_default_dtype", lambda original, dtype: None)
    # Such as RMSNorm's default, these epsilons are meant for the dtype that was written.
    control.wrap(torch, "finfo", lambda original, dtype=None: original(_narrower(dtype)))
    control.enter_context(torch.compiler.set_stance("force_eager"))


class Widening(TorchFunctionMode):
    def __init__(self, outer: "Widening | None" = None) -> None:
        self.suspended: Depth = outer.suspended if outer else Depth()
        self._changed: list[tuple[weakref.ref[Tensor], torch.dtype]] = (
            outer._changed if outer else []
        )

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if self.suspended.inside or function in OF_BYTES or _reads_bytes(function, args, kwargs):
            return function(*args, **kwargs)
        if draws(function):  # the numbers that are drawn depend on the dtype
            return _wide(in_float32(function, *self._wider(args), **self._wider(kwargs)))
        function = Tensor.double if function in CASTS else function
        args, kwargs = self._wider(args), self._wider(kwargs)
        if stand_in := STAND_INS.get(getattr(function, "__name__", "")):
            return stand_in(function, *args, **kwargs)
        try:
            return function(*args, **kwargs)
        except RuntimeError as error:
            if "not implemented for 'Double'" not in str(error):
                raise
        return _wide(in_float32(function, *args, **kwargs))

    def restore(self) -> None:
        """A generator's module may keep tensors for its next run."""
        for reference, dtype in self._changed:
            if (tensor := reference()) is not None:
                tensor.data = tensor.data.to(dtype)

    def _wider(self, value: Any) -> Any:
        """Loaded weights and NumPy's arrays come through no factory, so they change in place."""
        if isinstance(value, Tensor):
            if (dtype := WIDER.get(value.dtype)) is None:
                return value
            if value.grad_fn:
                return value.to(dtype)
            self._changed.append((weakref.ref(value), value.dtype))
            value.data = value.data.to(dtype)
            return value
        if type(value) in (tuple, list):
            return type(value)(map(self._wider, value))
        if type(value) is dict:
            return {key: self._wider(own) for key, own in value.items()}
        if isinstance(value, torch.dtype | type):
            return WIDER.get(value, value)
        is_device = isinstance(value, str | torch.device) and str(value).startswith(NO_FLOAT64)
        return "cpu" if is_device else value


def _reads_bytes(function: Any, args: Any, kwargs: Any) -> bool:
    """A view in another dtype. Files are read so, but a float's bits are not its double's."""
    dtype = kwargs.get("dtype", args[-1]) if function is Tensor.view else None
    if not isinstance(dtype, torch.dtype):
        return False
    if args[0].dtype == torch.float64 and dtype.itemsize < 8 and dtype != torch.uint8:
        raise TypeError("The code reads the bits of its floats.")
    return True


def _wide(result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple(map(_wide, result))
    return result.to(WIDER.get(result.dtype, result.dtype))


def _narrower(dtype: Any) -> Any:
    return torch.float32 if dtype in (None, torch.float64) else dtype

"""PyTorch's kernels that do not simply take float64, as a widened run calls them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

Tensor = torch.Tensor


def in_float32(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Its results are still narrow, unless it works in place."""
    with default_dtype(torch.float32):
        result = function(*map(_narrower, args), **{k: _narrower(v) for k, v in kwargs.items()})
    if not function.__name__.endswith("_"):
        return result
    target = args[0] if args else kwargs["tensor"]  # as the initialisers call it
    target.data.copy_(result)
    return target


@contextmanager
def default_dtype(dtype: torch.dtype) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch._C._set_default_dtype(dtype)
    try:
        yield
    finally:
        torch._C._set_default_dtype(before)


def _narrower(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.float() if value.dtype == torch.float64 else value
    return torch.float32 if value is torch.float64 else value


def _unscale(original: Any, gradients: list[Tensor], found_inf: Tensor, factor: Tensor) -> None:
    for gradient in gradients:
        found_inf.masked_fill_(~gradient.mul_(factor).isfinite().all(), 1.0)


def _fused_update(original: Any, *lists: Any, **named: Any) -> Any:
    """On a GPU, it would read its counts of steps and its scales as float32, whatever they are."""
    *before, last = lists
    last = last if original is torch._fused_sgd_ else list(map(_narrower, last))
    named = {k: float(v) if k == "lr" else _narrower(v) for k, v in named.items()}
    return original(*before, last, **named)


def _rms_norm(original: Any, *arguments: Any, **named: Any) -> Any:
    """Its default epsilon is that of the dtype which was written."""
    *before, given = arguments if len(arguments) == 4 else (*arguments, named.get("eps"))
    epsilon = torch.finfo(torch.float32).eps if given is None else given
    return original(*before, **named | {"eps": epsilon})


FUSED = "_fused_adam_", "_fused_adamw_", "_fused_adagrad_", "_fused_sgd_"
STAND_INS: dict[str, Callable[..., Any]] = {
    "_amp_foreach_non_finite_check_and_unscale_": _unscale,
    "_amp_update_scale_": in_float32,
    "rms_norm": _rms_norm,
    **dict.fromkeys(FUSED, _fused_update),
}
"""By name, since not every release has them all. Each takes the original, then its arguments."""

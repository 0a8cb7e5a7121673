"""The question that every implementation answers. NumPy only, and no model arithmetic.

An implementation is one generator::

    def train(problem, recipe):
        ...
        yield loss, {"weights": weights, "bias": bias}  # once per update

`loss` is the batch's objective before the update, and the parameters are those after it.
The objective is the mean loss over the batch plus (l2 / 2)·‖weights‖².
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from lockstep_spec.errors import DeviceError, InputError, LockstepError, PeerLostError, WorkerError
from lockstep_spec.problem import Array, Problem
from lockstep_spec.recipe import ADAM_BETAS, ADAM_EPSILON, MOMENTUM, Recipe, Rows, count

Steps = Iterator[tuple[Any, Mapping[str, Any]]]
Train = Callable[[Problem, Recipe], Steps]

__all__ = [
    "ADAM_BETAS",
    "ADAM_EPSILON",
    "MOMENTUM",
    "Array",
    "DeviceError",
    "InputError",
    "LockstepError",
    "PeerLostError",
    "Problem",
    "Recipe",
    "Rows",
    "Steps",
    "Train",
    "WorkerError",
    "count",
]

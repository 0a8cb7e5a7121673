"""Noticing code that changes PyTorch's gradients while micro-batches are still adding to them."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from lockstep.recording.traces import Operation
from lockstep.recording.tracing import stack
from lockstep.recording.tracing.tracer import Tracer

IN_PLACE = re.compile(r".*[^_]_|__i(add|sub|mul|truediv)__")


class Accumulation:
    """From a step's first backward pass to the next update."""

    def __init__(self, tracer: Tracer) -> None:
        self.parameters: list[torch.Tensor] = []
        self._tracer, self._has_begun = tracer, False
        self._change: Operation | None = None

    def note_backward_pass(self) -> None:
        """Only now is it clear that an earlier change did not come after the last pass."""
        self._tracer.between_passes = self._tracer.between_passes or self._change
        self._has_begun = self._tracer.is_in_its_step

    def note_call(self, function: Any, name: str, arguments: Sequence[Any]) -> None:
        if self._has_begun and not self._change and self._changes(function, name, arguments):
            self._change = Operation(stack.called_function() or name, stack.users_line())

    def end(self) -> None:
        self._has_begun, self._change = False, None

    def _changes(self, function: Any, name: str, arguments: Sequence[Any]) -> bool:
        if name == "__set__":
            return bool(function.__self__.__name__ == "grad")
        if not IN_PLACE.fullmatch(name):
            return False
        gradients = {id(own.grad) for own in self.parameters if own.grad is not None}
        return not gradients.isdisjoint(map(id, tree_leaves(arguments[:1])))

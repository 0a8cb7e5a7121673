"""A traced value, while its step is still running."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from lockstep.recording.fingerprints import Fingerprint, fingerprint
from lockstep.recording.tensors import dtype_of, to_array
from lockstep.recording.traces import INPUT, Line, Operation, Value
from lockstep.recording.values import squeezed
from lockstep_spec import Array

MOST_ELEMENTS = 4096  # in a row or column that is kept whole


@dataclass(eq=False)
class Node:
    number: int
    operation: Operation
    site: int
    inputs: list["Node"] = field(default_factory=list)
    is_learned: bool = False
    is_from_outside: bool = False
    fingerprint: Fingerprint | None = None
    elements: Array | None = None
    dtype: str = ""
    gradient: Fingerprint | None = None
    overwritten: list[tuple[Line, Fingerprint]] = field(default_factory=list)
    read_later: Callable[[], Any] | None = None
    """A parameter is read at the loss, since its start may be written after its first use."""

    @property
    def is_parameter(self) -> bool:
        return self.is_from_outside and self.operation.name != INPUT

    def read(self, tensor: Any) -> None:
        values = to_array(tensor)
        self.fingerprint, self.dtype = fingerprint(values), dtype_of(tensor)
        if len(squeezed(values.shape)) == 1 and values.size <= MOST_ELEMENTS:
            self.elements = values.astype(float).reshape(-1)

    def note_overwritten(self, by: "Node", line: Line | None) -> None:
        if line and by.fingerprint and by is not self:
            self.overwritten.append((line, by.fingerprint))

    def value(self, inputs: list[int]) -> Value:
        assert self.fingerprint
        about = self.site, self.is_learned, self.is_from_outside
        seen = self.fingerprint, self.gradient, self.elements
        return Value(self.operation, inputs, *about, *seen, self.dtype, self.overwritten)


def with_ancestors(nodes: Iterable[Node]) -> list[Node]:
    found, waiting = set(), list(nodes)
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += node.inputs
    return sorted(found, key=lambda node: node.number)

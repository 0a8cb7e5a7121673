"""One step's operations: what each gave, and where it was called."""

from dataclasses import dataclass, field
from typing import Any

from lockstep.recording.fingerprints import Fingerprint
from lockstep_spec import Array

INPUT = "input"
"""Stands for the operation of a tensor that comes from outside, and is no parameter."""


@dataclass(frozen=True)
class Line:
    file: str
    number: int


@dataclass(frozen=True)
class Layer:
    """A library's layer, loss or optimizer."""

    kind: str
    settings: dict[str, Any] = field(default_factory=dict)
    made_at: Line | None = None
    """The user's line that made it, or made the model that it is part of."""
    is_called_directly: bool = True
    """By the user's code, and not by a library's container."""


@dataclass(frozen=True)
class Operation:
    name: str
    line: Line | None
    """The nearest in the user's own code."""
    module: str | None = None
    """The path of the innermost layer that was running, if any was."""
    settings: dict[str, Any] = field(default_factory=dict)
    layer: Layer | None = None
    """That layer, if the operation is in a library's code for it."""
    entered_at: Line | None = None
    """The user's line that called the outermost layer."""
    callers: tuple[Line, ...] = ()
    """All of the user's lines that were running, the outermost first."""
    bends_gradient: bool = False
    """Whether it stops the gradient, or has a backward pass of its own."""

    def is_same_call(self, other: "Operation") -> bool:
        """One call of a library's function or layer may be many operations."""
        return (self.name, self.line, self.module) == (other.name, other.line, other.module)


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor. One that came from outside has the line at which it was first used."""

    operation: Operation
    inputs: list[int]
    """Their places in the trace."""
    site: int
    """The same for what one call gives in each micro-batch, or in each turn of a loop."""
    is_learned: bool
    """Whether it is a parameter, or depends on one."""
    is_from_outside: bool
    fingerprint: Fingerprint
    gradient: Fingerprint | None
    elements: Array | None
    """Those of a short row or column."""
    dtype: str = ""
    overwritten: list[tuple[Line, Fingerprint]] = field(default_factory=list)
    """Where another tensor took its variable or its memory, and which."""


@dataclass(frozen=True, eq=False)
class Trace:
    framework: str
    values: list[Value]
    """All that the losses depend on, in the order in which they were made."""
    losses: list[int]
    asides: list[Value] = field(default_factory=list)
    """What no loss depends on: activations, and vectors such as running statistics."""
    arrays: list[Value] = field(default_factory=list)
    """NumPy's, from this step and from before the first. What they were made of is not known."""
    update: Operation | None = None
    """The optimizer's step."""
    was_compiled: bool = False
    """Whether the code asks for compilation, which is off while it is traced."""
    between_passes: Operation | None = None
    """A call that changed the gradients between two backward passes of one update."""

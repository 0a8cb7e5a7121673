"""Where two sides part, as the places of two values in their traces."""

from dataclasses import dataclass
from typing import Literal

from lockstep.findings import FaultIn
from lockstep.recording.traces import Line, Operation

How = Literal[
    "operation", "order", "loop", "input", "port lacks", "port skips", "reference lacks",
    "wiring", "piece", "overwritten", "unused", "gradient", "untied", "tied",
]  # fmt: skip


@dataclass(frozen=True)
class Parting:
    fault_in: FaultIn
    how: How
    port: int | None
    reference: int | None
    """For a side that lacks an operation, its last value that agrees. Where it skips one,
    its next value."""
    inputs: tuple[int, int] | None = None
    """Where data differs: the port's and the reference's, as their models take them."""
    line: Line | None = None
    """The port's line to change, where that is not its operation's."""
    others: tuple[Operation, ...] = ()
    """The further operations that the message names."""

"""What an implementation yields, and the record of it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from lockstep_spec.problem import Array, Problem
from lockstep_spec.recipe import Recipe

Steps = Iterator[tuple[Any, Mapping[str, Any]]]
Train = Callable[[Problem, Recipe], Steps]


@dataclass(frozen=True, eq=False)
class Trace:
    """A run as a float64 table: a row per step, with the loss and then every parameter, flat.

    For logistic regression the columns are the loss, the weights in order, and the bias.
    `rounding` has the same shape, and says how far each entry may lie from the value that the
    program held. It is given when the trace was read from text with digits cut off.
    """

    table: Array
    rounding: Array | None = None

    def __len__(self) -> int:
        return len(self.table)

    @property
    def losses(self) -> Array:
        return self.table[:, 0]

    @property
    def parameters(self) -> Array:
        return self.table[:, 1:]

    def head(self, steps: int) -> "Trace":
        return Trace(self.table[:steps], None if self.rounding is None else self.rounding[:steps])

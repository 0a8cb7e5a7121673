"""A run of any model: a sketch of each tensor at each step, kept on disk and read in blocks."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lockstep.recording import sketch
from lockstep.recording.formats import FLOAT32, FLOAT64, Format, narrowest
from lockstep.recording.recorder import Plan
from lockstep.recording.values import Recording, squeezed
from lockstep.running.side import Side
from lockstep_spec import Array, Problem, Recipe

BLOCK_VALUES = 1 << 20
FORMAT_SAMPLE = 1000


@dataclass(frozen=True, eq=False)
class Lengths:
    """Tables that it returns have a row per step, and a column for the loss and each tensor."""

    run: Recording

    @classmethod
    def of(cls, side: Side, problem: Problem, recipe: Recipe, limit: int) -> "Lengths":
        return cls(side.record(problem, recipe, Plan(limit, head=2)))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.run, name)

    def __len__(self) -> int:
        return len(self.run)

    def blocks(self) -> Iterator[Array]:
        rows = BLOCK_VALUES // self.run.table.shape[1] + 1
        return (self.run.table[first : first + rows] for first in range(0, len(self), rows))

    @cached_property
    def sizes(self) -> Array:
        return self._lengths(self.blocks())

    def moves(self, problem: Problem) -> Array:
        """How far each step went. The first is NaN for what the problem gives no start for."""

        def differences(last: Array) -> Iterator[Array]:
            for block in self.blocks():
                yield np.diff(block, axis=0, prepend=last[None])
                last = block[-1]

        starts = (self.start_of(name, problem) for name in self.shapes)
        return self._lengths(differences(np.hstack([np.nan, *map(sketch.sketch, starts)])))

    def start_of(self, name: str, problem: Problem) -> Array:
        start, shape = problem.start.get(name), self.shapes[name]
        known = start is not None and squeezed(start.shape) == squeezed(shape)
        return np.reshape(start, shape).astype(float) if known else np.full(shape, np.nan)  # type: ignore[arg-type]

    def distances(self, *others: "Lengths") -> Array:
        """The length of the others' summed differences from this run, over the steps that all have.

        It is infinite where a value is not finite.
        """

        def differences() -> Iterator[Array]:
            for own, *theirs in zip(self.blocks(), *(o.blocks() for o in others), strict=False):
                steps = min(map(len, (own, *theirs)))
                yield np.sum([block[:steps] - own[:steps] for block in theirs], axis=0)

        return np.nan_to_num(self._lengths(differences()), nan=np.inf, posinf=np.inf)

    @cached_property
    def format(self) -> Format:
        """The narrowest format that the first steps' values are shown to come from."""
        values = [tensor.reshape(-1)[:FORMAT_SAMPLE] for step in self.run.head for tensor in step]
        found = narrowest(np.concatenate([[], *values]))
        return FLOAT32 if found is FLOAT64 and self.run.dtype == "float32" else found

    def _lengths(self, blocks: Iterator[Array]) -> Array:
        with np.errstate(all="ignore"):
            tables = [
                np.column_stack([np.hypot.reduce(b[:, s], axis=1, initial=0) for s in self.spans])
                for b in blocks
            ]
        return np.concatenate([np.empty((0, len(self.spans))), *tables])

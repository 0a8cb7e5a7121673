"""The reference's steps, run again with nudges to see how far rounding can move them.

Every table has a row per step, and a column for the loss and for each tensor.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lockstep.checking.comparison import rows_before
from lockstep.checking.measured import lengths
from lockstep.checking.measured.lengths import Apart, Moves
from lockstep.checking.measured.reference import Reference
from lockstep.checking.power import RECENT_STEPS, recent_most
from lockstep.recording.formats import FLOAT32, FLOAT64, Format
from lockstep.recording.pins import Pins
from lockstep.recording.plan import Plan
from lockstep.recording.steering import Nudge, Steering
from lockstep.recording.values import Recording
from lockstep_spec import Array, WorkerError


@dataclass(frozen=True)
class Response:
    """What one nudge and its opposite did."""

    smooth: Apart
    """The smaller of the two changes. A kink lies on one side only, so this has no jump in it."""
    jump: Apart
    """The two changes added up, so that their smooth parts cancel."""


@dataclass(frozen=True, eq=False)
class Measurement:
    reference: Reference
    format: Format
    pins: Pins | None
    """With these, each step begins where the other side's did."""
    base: Recording
    """The run without a nudge."""
    steps: int

    @classmethod
    def along(cls, reference: Reference, pins: Pins | None, steps: int) -> "Measurement":
        plain = cls(reference, reference.format, pins, reference.plain.until(steps), steps)
        return replace(plain, base=plain.run(updates=True)) if pins else plain

    def until(self, steps: int) -> "Measurement":
        return replace(self, base=self.base.until(steps), steps=min(steps, self.steps))

    @cached_property
    def sizes(self) -> Array:
        """Through the last step that is finite, as are the other tables."""
        sizes = lengths.sizes(self.base)
        return sizes[np.logical_and.accumulate(np.isfinite(sizes).all(axis=1))]

    @cached_property
    def moves(self) -> Moves:
        return lengths.moves(self.base.until(len(self.sizes)), self.reference.start)

    @cached_property
    def units(self) -> Array:
        """Each quantity's unit round-off. A counter has none."""
        tensors = self.reference.plain.tensors
        own = (max(t.format.unit, self.format.unit) * (t.kind != "counter") for t in tensors)
        return np.array([self.format.unit, *own])

    @cached_property
    def storage_units(self) -> Array:
        """Widened, a parameter is stored all but exactly, whatever its arithmetic has in it."""
        if not self.reference.is_widened:
            return self.units
        units = {"parameter": FLOAT64.unit, "buffer": FLOAT32.unit, "counter": 0}
        return np.array([self.format.unit, *(units[t.kind] for t in self.reference.plain.tensors)])

    @cached_property
    def is_parameter(self) -> Array:
        return np.array([False, *(t.kind == "parameter" for t in self.reference.plain.tensors)])

    @cached_property
    def still_steps(self) -> int:
        """The first ones, in which no parameter moves, as under a warm-up from zero."""
        return rows_before(self.moves.whole[:, self.is_parameter].any(axis=1))

    def carried_on(self, errors: Array) -> Array:
        """From the first steps to all. The last known error grows as the updates do."""
        known, moves = len(errors), self.moves.whole
        with np.errstate(all="ignore"):
            growth = np.nan_to_num(moves[known:] / moves[known - 1 : known], nan=1, posinf=1)
        return np.vstack([errors, errors[-1:] * np.maximum(1, growth)])

    @cached_property
    def roots_of_sizes(self) -> Array:
        """A tensor's length over this is that of one of its elements."""
        return np.sqrt([1, *(max(1, tensor.size) for tensor in self.reference.plain.tensors)])

    @cached_property
    def recent_moves_per_element(self) -> Array:
        return recent_most(self.moves.whole / self.roots_of_sizes, RECENT_STEPS)

    def ordinary_update(self, learning: Array) -> Array:
        """How far each tensor would go, if its elements went as far as a median one's of these."""
        per_element = self.recent_moves_per_element
        updates = per_element[:, learning] if learning.any() else 0 * per_element
        median = np.quantile(updates, 0.5, axis=1, keepdims=True, method="lower")
        return median * self.roots_of_sizes

    def nudge(self, bits: int, direction: int = 0) -> Nudge:
        """A last bit of a narrow format would be a large value in place of a zero."""
        moves_zeros = self.format.bits >= FLOAT32.bits
        return Nudge(2 * self.format.unit, bits, direction, moves_zeros)

    def response(self, bits: int, direction: int, steps: int | None = None) -> Response:
        steps = len(self.sizes) if steps is None else steps
        runs = [self.run(self.nudge(sign * bits, direction), steps) for sign in (1, -1)]
        each = [lengths.apart(self.base, run, steps=steps) for run in runs]
        return Response(Apart(*np.min(each, axis=0)), lengths.apart(self.base, *runs, steps=steps))

    def widened_run(self) -> Recording:
        """The base again, in float64."""
        subject = self.reference.subject.widened()
        assert subject
        wide = replace(self, reference=replace(self.reference, subject=subject))
        return wide.run(steps=len(self.sizes), updates=True)

    def run(
        self, nudge: Nudge | None = None, steps: int | None = None, updates: bool = False
    ) -> Recording:
        steering = Steering(self.pins, nudge, self.reference.nudged if nudge else [])
        plan = Plan(self.steps if steps is None else steps, steering=steering, updates=updates)
        run = self.reference.subject.record(plan)
        if run.error and not len(run):  # a later failure may be the doing of the port's values
            how = "with the last bits nudged" if nudge else "as before"
            raise WorkerError(f"Run again {how}, the {run.error}")
        return run.expecting(self.reference.plain.tensors)

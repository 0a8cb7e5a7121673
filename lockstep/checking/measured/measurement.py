"""The reference's steps, run again with nudges to see how far rounding can move them.

Every table has a row per step, and a column for the loss and for each tensor.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lockstep.checking.measured import lengths
from lockstep.checking.measured.lengths import Apart, Moves
from lockstep.checking.measured.reference import Reference
from lockstep.recording.formats import Format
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
    """With these, each step begins where the port's did."""
    steps: int

    @cached_property
    def base(self) -> Recording:
        """The run without a nudge."""
        return (
            self._steered(None, self.steps) if self.pins else self.reference.plain.until(self.steps)
        )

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

    def response(self, bits: int, direction: int, steps: int | None = None) -> Response:
        steps = len(self.sizes) if steps is None else steps
        nudges = (Nudge(2 * self.format.unit, sign * bits, direction) for sign in (1, -1))
        runs = [self._steered(nudge, steps) for nudge in nudges]
        each = [lengths.apart(self.base, run, steps=steps) for run in runs]
        return Response(Apart(*np.min(each, axis=0)), lengths.apart(self.base, *runs, steps=steps))

    def _steered(self, nudge: Nudge | None, steps: int) -> Recording:
        steering = Steering(self.pins, nudge, self.reference.nudged if nudge else [])
        run = self.reference.subject.record(Plan(steps, steering=steering, updates=not nudge))
        if run.error and not len(run):  # a later failure may be the doing of the port's values
            raise WorkerError(f"Run again, with the last bits nudged, the {run.error}")
        return run.expecting(self.reference.plain.tensors)

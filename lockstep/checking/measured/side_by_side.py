"""Running a port and its reference along one path, so that each step can be judged alone."""

import math
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from lockstep.checking.comparison import Comparison
from lockstep.checking.measured.budget import compare
from lockstep.checking.measured.measurement import Measurement
from lockstep.checking.measured.reference import WHOLE_STEPS, Reference
from lockstep.recording.formats import Format
from lockstep.recording.parts import split_quantities
from lockstep.recording.pins import Pins, bytes_per_pin
from lockstep.recording.plan import Plan
from lockstep.recording.samples import Inquiry
from lockstep.recording.steering import Steering
from lockstep.recording.values import Budget, Recording
from lockstep.running.subjects import Subject
from lockstep.storage.recordings import Stored

MOST_PINNED_BYTES = 4 << 30  # a million parameters at each of a thousand steps


@dataclass(frozen=True)
class Yardstick:
    """One way to measure a budget. A recording keeps each that a later port may need."""

    name: str
    measure: Callable[[Measurement], Budget]
    format: Format

    def key(self, pinned: bool) -> str:
        return f"{'pinned' if pinned else 'free'}/{self.name}/{self.format.bits} bits"

    def applied(self, measurement: Measurement) -> Budget:
        return self.measure(replace(measurement, format=self.format))


@dataclass(frozen=True, eq=False)
class SideBySide:
    port: Recording
    measurement: Measurement
    expected_steps: int

    @classmethod
    def of(cls, port: Recording, reference: Reference, pins: Pins | None) -> "SideBySide":
        if isinstance(reference.subject, Stored):
            measurement = replace(Measurement.along(reference, None, len(port)), pins=pins)
        else:
            measurement = Measurement.along(reference, pins if len(port) else None, len(port))
        return cls(port, measurement, len(reference.plain))

    @property
    def reference(self) -> Reference:
        return self.measurement.reference

    @property
    def base(self) -> Recording:
        """The reference's run that the port's is compared with."""
        return self.measurement.base

    @property
    def pinned(self) -> bool:
        return self.measurement.pins is not None

    def until(self, steps: int) -> "SideBySide":
        return replace(self, measurement=self.measurement.until(steps))

    def budget(self, yardstick: Yardstick) -> Budget:
        if not isinstance(stored := self.reference.subject, Stored):
            return yardstick.applied(self.measurement)
        names = [tensor.name for tensor in split_quantities(stored.run.tensors, stored.run.fused)]
        columns = [0, *(1 + names.index(name) for name in self.reference.plain.shapes)]
        budget = stored.budgets[yardstick.key(self.pinned)].of(self.measurement.steps, columns)
        is_whole = len(budget) == self.measurement.steps  # so any doubt was about a later step
        return replace(budget, format=yardstick.format, doubt="" if is_whole else budget.doubt)

    def compared(self, budget: Budget) -> Comparison:
        return compare(budget, self.base, self.port, self.expected_steps)


@contextmanager
def port_run(
    port: Subject | Recording, reference: Reference, pins_path: Path, inquiry: Inquiry | None = None
) -> Iterator[tuple[Recording, Pins | None]]:
    """The port runs untouched, and leaves the pins for the reference to follow.

    A stored reference cannot follow, so there the port is pinned.
    """
    stored = reference.subject
    plan = Plan(len(reference.plain), head=WHOLE_STEPS, thins_head=True, inquiry=inquiry)
    if isinstance(port, Recording):
        yield _as_compared(port, reference), None
    elif isinstance(stored, Stored):
        pins = None if isinstance(port, Stored) else pins_in(stored.values, reference)
        yield _recorded(port, reference, replace(plan, steering=Steering(pins))), pins
    else:
        pins = _pins(reference, pins_path)
        try:
            yield _recorded(port, reference, replace(plan, leave=pins)), pins
        finally:
            pins_path.unlink(missing_ok=True)


def run_again(
    port: Subject, reference: Reference, pins_path: Path, steps: int, inquiry: Inquiry
) -> tuple[Recording, Recording]:
    """The port's first steps, and the reference's along them."""
    reference = reference.stopped_after(steps)
    with port_run(port, reference, pins_path, inquiry) as (run, pins):
        steering = None if isinstance(reference.subject, Stored) else Steering(pins)
        return run, reference.subject.record(Plan(steps, steering=steering, inquiry=inquiry))


def pins_in(values: Pins, reference: Reference) -> Pins:
    """Those of a recording's values that a run is pinned to."""
    return replace(values, only=[tensor.name for tensor in reference.pinnable])


def _recorded(port: Subject, reference: Reference, plan: Plan) -> Recording:
    """One step more than the reference took shows whether the port ends with it."""
    limit = plan.limit + (not reference.stops_early)
    run = port.record(replace(plan, limit=limit, updates=True))
    return _as_compared(run, reference)


def _as_compared(run: Recording, reference: Reference) -> Recording:
    plain = reference.plain
    run = run.expecting(plain.tensors).until(len(plain))
    in_both = {warning.partition(": ")[2] for warning in plain.warnings}  # in whichever file
    return replace(
        run,
        extra_steps=0 if reference.stops_early else run.extra_steps,
        warnings=[text for text in run.warnings if text.partition(": ")[2] not in in_both],
    )


def _pins(reference: Reference, path: Path) -> Pins | None:
    """After every step, or as often as fits on the disk."""
    steps = len(reference.plain)
    room = min(MOST_PINNED_BYTES, shutil.disk_usage(path.parent).free // 2)
    every = math.ceil(steps * bytes_per_pin(reference.pinnable) / max(1, room))
    if not 0 < every < steps:
        return None
    path.touch()
    return Pins(str(path), reference.pinnable, every)

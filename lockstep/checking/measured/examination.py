"""Putting a port of any model through its comparison with the user's reference."""

import math
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from lockstep.checking.comparison import Comparison
from lockstep.checking.judge import judge
from lockstep.checking.measured import lengths
from lockstep.checking.measured.budget import ROUNDING_MARGIN, compare, measure
from lockstep.checking.measured.floor import floor_of
from lockstep.checking.measured.measurement import Measurement
from lockstep.checking.measured.reference import WHOLE_STEPS, Reference
from lockstep.checking.precision import held_in
from lockstep.recording.formats import FLOAT32, FLOAT64, Format
from lockstep.recording.pins import Pins, bytes_per_pin
from lockstep.recording.plan import Plan
from lockstep.recording.steering import Steering
from lockstep.recording.values import Budget, Recording
from lockstep.results import Finding, Inconclusive
from lockstep.running.subjects import Subject
from lockstep_spec import WorkerError

MOST_PINNED_BYTES = 4 << 30  # a million parameters at each of a thousand steps
OPENING_STEPS = 8
"""Most faults act at once, so a long run that looks wrong here is first judged this far."""
LONG_RUN = 4 * OPENING_STEPS  # so that the attempt adds at most a quarter

Amend = Callable[[Comparison, Recording], Comparison]
"""Takes a comparison and the reference's run, and adds what the caller knows of the two sides."""


@dataclass(frozen=True, eq=False)
class Examination:
    reference: Reference
    port: Recording
    comparison: Comparison | None
    """None if the reference cannot serve as one."""
    finding: Finding
    base: Recording
    """The reference's run that the port's was compared with."""
    pinned: bool = False


def examine(
    port: Subject | Recording,
    reference: Reference,
    pins_path: Path,
    dtype: str | None = None,
    amend: Amend = lambda comparison, plain: comparison,
) -> Examination:
    """Run the port once, as it is written. Then measure the reference along the port's path."""
    plain, steps = reference.plain, len(reference.plain)
    pins = None if isinstance(port, Recording) else _pins(reference, pins_path)
    # One after the other: two frameworks' threads that share the cores take many times as long.
    run = _port_run(port, reference, Plan(steps, leave=pins))
    format = _format(reference, run, dtype)
    free = Measurement(reference, format, None, steps)
    if len(run) and (message := randomness(free)):
        return Examination(reference, run, None, Finding(Inconclusive(), message), plain)

    def compared(measurement: Measurement) -> tuple[Comparison, Recording]:
        comparison = compare(measure(measurement), measurement.base, run, steps)
        return amend(comparison, plain), measurement.base

    measurement = Measurement(reference, format, pins if len(run) else None, len(run))
    early = compared(replace(measurement, steps=OPENING_STEPS)) if _looks_wrong(free, run) else None
    is_wrong_early = early and (early[0].shares[:, 1:] > 1).any()
    comparison, base = early if early and is_wrong_early else compared(measurement)
    if pins:
        pins.remove()
    return Examination(reference, run, comparison, judge(comparison), base, pins is not None)


def examine_against_stored(
    port: Subject, reference: Reference, budget: Budget, pins: Pins | None, amend: Amend
) -> Examination:
    """A stored reference brings its budget along. It cannot be pinned, so the port is."""
    plain = reference.plain
    run = _port_run(port, reference, Plan(len(plain), steering=Steering(pins) if pins else None))
    comparison = amend(compare(budget.of(len(run)), plain, run, len(plain)), plain)
    return Examination(reference, run, comparison, judge(comparison), plain, pins is not None)


def randomness(free: Measurement) -> str:
    """Where the reference departs from itself at once. Last-bit differences start small."""
    repeat = free.reference.subject.record(Plan(free.steps))
    if repeat.error:
        raise WorkerError(f"Run a second time, the {repeat.error}")
    distances = lengths.apart(free.base, repeat, steps=len(free.sizes)).total
    if not distances.any():
        return ""
    row = int(np.argmax(distances.any(axis=1)))
    loss, *tensors = distances[row] > ROUNDING_MARGIN * floor_of(free).total[row]
    if not (loss or 2 * sum(tensors) > len(tensors)):
        return ""
    return (
        f"The reference differs from itself on equal inputs at step {row + 1}, by more than "
        "rounding. Seed its randomness (dropout, shuffling, initial values) in each run."
    )


def _port_run(port: Subject | Recording, reference: Reference, plan: Plan) -> Recording:
    """One step more than the reference took shows whether the port ends with it."""
    plain, run = reference.plain, port
    if not isinstance(run, Recording):
        limit = len(plain) + (not reference.stops_early)
        run = run.record(replace(plan, limit=limit, head=WHOLE_STEPS, updates=True))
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


def _format(reference: Reference, port: Recording, dtype: str | None) -> Format:
    """As for logistic regression: a float32 port is judged as one unless --dtype says otherwise."""
    narrower = reference.format == FLOAT64 and held_in([port]) != FLOAT64
    return FLOAT32 if narrower and dtype != "float64" else reference.format


def _looks_wrong(free: Measurement, port: Recording) -> bool:
    """Whether a long run has left the floor of its budget within its opening steps."""
    if min(len(port), len(free.sizes)) < LONG_RUN:
        return False
    distances = lengths.apart(free.base, port, steps=OPENING_STEPS).step
    return not (distances <= floor_of(free).step[:OPENING_STEPS]).all()

"""Putting a port of any model through its comparison with the user's reference."""

import math
import shutil
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lockstep.checking.comparison import Comparison
from lockstep.checking.judge import judge, names_of
from lockstep.checking.measured import lengths
from lockstep.checking.measured.budget import ROUNDING_MARGIN, compare
from lockstep.checking.measured.floor import floor_of
from lockstep.checking.measured.measurement import Measurement
from lockstep.checking.measured.reference import WHOLE_STEPS, Reference
from lockstep.checking.precision import held_in
from lockstep.recording.formats import FLOAT32, FLOAT64, Format
from lockstep.recording.recorder import Plan
from lockstep.recording.steering import Pins, bytes_per_pin
from lockstep.recording.values import Recording
from lockstep.results import Finding, Inconclusive
from lockstep.running.requests import Train
from lockstep.running.side import Side
from lockstep_spec import WorkerError

MOST_PINNED_BYTES = 4 << 30  # a million parameters at each of a thousand steps
OPENING_STEPS = 8
"""Most faults act at once, so a long run that looks wrong here is first judged this far."""
LONG_RUN = 4 * OPENING_STEPS  # so that the attempt adds at most a quarter


@dataclass(frozen=True, eq=False)
class Examination:
    reference: Reference
    port: Recording
    comparison: Comparison | None
    """None if the reference cannot serve as one."""
    finding: Finding
    pinned: bool = False


def examine(port: Side | Recording, reference: Reference, dtype: str | None) -> Examination:
    """Run the port once, as it is written. Then measure the reference along the port's path."""
    plain, steps = reference.plain, len(reference.plain)
    pins = _pins(reference) if isinstance(port, Side) else None
    # One after the other: two frameworks' threads that share the cores take many times as long.
    run = port
    if isinstance(run, Side):
        plan = Plan(steps + (not reference.stops_early), head=WHOLE_STEPS)
        run = run.record(reference.problem, reference.recipe, plan, partial(Train, leave=pins))
    repeat = reference.again(steps)
    if repeat.error:
        raise WorkerError(f"Run a second time in the same process, the {repeat.error}")
    run = run.expecting(plain.tensors).until(steps)
    run = replace(
        run,
        extra_steps=0 if reference.stops_early else run.extra_steps,
        warnings=[text for text in run.warnings if text not in plain.warnings],
    )
    format = _format(reference, run, dtype)
    free = Measurement(reference, format, None, steps)
    if len(run) and (step := _first_random_step(free, repeat)):
        message = (
            f"The reference differs from itself on equal inputs at step {step}, by more than "
            "rounding. Seed its randomness (dropout, shuffling, initial values) inside train."
        )
        return Examination(reference, run, None, Finding(Inconclusive(), message))

    measurement = Measurement(reference, format, pins if len(run) else None, len(run))
    comparison = _early_fault(measurement, free, run) or compare(measurement, run)
    if pins:
        pins.remove()
    finding = _in_view_of_the_start(judge(comparison), comparison, reference)
    return Examination(reference, run, comparison, finding, pins is not None)


def _in_view_of_the_start(
    finding: Finding, comparison: Comparison, reference: Reference
) -> Finding:
    """A wrong loss blames the forward pass only where both sides are known to hold equal values."""
    first_loss_differs = len(comparison) > 0 and comparison.shares[0, 0] > 1
    if reference.ignored_start and first_loss_differs:
        names = names_of(reference.ignored_start)
        message = (
            f"The reference ignores problem.start for {names}, and the sides' first losses differ. "
            "Have it load them from there."
        )
        return Finding(Inconclusive(), message, judged_as=finding.judged_as)
    start = reference.problem.start
    if first_loss_differs:
        unknown = [
            t.name for t in comparison.tensors if t.kind == "parameter" and t.name not in start
        ]
        doubt = "problem.start has no {}, so the sides may have begun apart."
    else:
        unknown = [name for name in start if name not in reference.plain.shapes]
        doubt = "The sides never yield {}, so they may have parted there."
    if unknown and finding.fault_in == "forward pass":
        message = f"{finding.message} {doubt.format(names_of(unknown))}"
        return replace(finding, message=message).with_evidence(fault_in=None)
    return finding


def _pins(reference: Reference) -> Pins | None:
    """After every step, or as often as fits on the disk."""
    path, steps = reference.side.scratch.path(), len(reference.plain)
    room = min(MOST_PINNED_BYTES, shutil.disk_usage(path.parent).free // 2)
    every = math.ceil(steps * bytes_per_pin(reference.pinnable) / max(1, room))
    return Pins(str(path), reference.pinnable, every) if 0 < every < steps else None


def _format(reference: Reference, port: Recording, dtype: str | None) -> Format:
    """As for logistic regression: a float32 port is judged as one unless --dtype says otherwise."""
    narrower = reference.format == FLOAT64 and held_in([port]) != FLOAT64
    return FLOAT32 if narrower and dtype != "float64" else reference.format


def _first_random_step(free: Measurement, repeat: Recording) -> int | None:
    """Where the reference departs from itself at once. Last-bit differences start small."""
    distances = lengths.apart(free.base, repeat, steps=len(free.sizes)).total
    if not distances.any():
        return None
    row = int(np.argmax(distances.any(axis=1)))
    loss, *tensors = distances[row] > ROUNDING_MARGIN * floor_of(free).total[row]
    return row + 1 if loss or 2 * sum(tensors) > len(tensors) else None


def _early_fault(whole: Measurement, free: Measurement, port: Recording) -> Comparison | None:
    """The comparison of the opening steps, if a tensor is wrong in them."""
    if min(whole.steps, len(free.sizes)) < LONG_RUN:
        return None
    distances = lengths.apart(free.base, port, steps=OPENING_STEPS).step
    if (distances <= floor_of(free).step[:OPENING_STEPS]).all():
        return None
    opening = compare(replace(whole, steps=OPENING_STEPS), port)
    return opening if (opening.shares[:, 1:] > 1).any() else None

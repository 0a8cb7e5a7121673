"""A script as the reference: where it begins, and the budgets that its recording keeps."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from lockstep.checking.measured.accuracy import yardsticks_for
from lockstep.checking.measured.logic import EXACT, INEXACT
from lockstep.checking.measured.measurement import Measurement
from lockstep.checking.measured.pairing.choice import SURVEY
from lockstep.checking.measured.reference import Reference, usable
from lockstep.checking.measured.side_by_side import pins_in
from lockstep.checking.precision import computed_in
from lockstep.recording.formats import DTYPES
from lockstep.recording.parts import split, whole_name
from lockstep.recording.pins import Pins
from lockstep.recording.values import Budget, Quantity, Recording, rate_of
from lockstep.running.subjects import LiveScript, Subject
from lockstep_spec import Array

UNSEEN_BATCH = [1024]  # rows, for a script that calls no layer: enough to allow for long sums


def survey(script: Subject) -> Recording:
    return usable(script.record(SURVEY), "script")


def starting_at(
    script: LiveScript,
    tensors: list[Quantity],
    start: Mapping[str, Array],
    given: Collection[str],
    given_widened: Collection[str],
) -> LiveScript:
    """Every run is given its start, so that all begin alike however the script draws it.

    A widened run is given no constants, since it makes better ones.
    """
    known = [tensor for tensor in tensors if tensor.name in start and tensor.kind != "counter"]
    pins = Pins(str(script.launcher.scratch.path()), known)
    pins.append(start)
    narrow, wide = (
        replace(pins, only=[tensor.name for tensor in known if tensor.name in names])
        for names in (given, given_widened)
    )
    return replace(script, start=narrow, widened_start=wide)


def as_reference(script: Subject, plain: Recording, steps: int, first: Recording) -> Reference:
    """`first` is its survey, with the start that it has been given."""
    recorded = set(map(whole_name, plain.shapes))
    tensors = [tensor for tensor in first.tensors if tensor.name in recorded]
    start = {name: values for name, values in first.opening.start.items() if name in recorded}

    def has_a_last_bit(tensor: Quantity) -> bool:
        """Whole numbers that are not being learned may be a mask."""
        values = start[tensor.name]
        is_learned = tensor.kind == "parameter" and tensor.name in reference.moving
        return is_learned or bool((values != np.rint(values)).any())

    reference = Reference(
        script,
        plain,
        stops_early=len(plain) == steps,
        batch_shape=first.opening.batch_shape or UNSEEN_BATCH,
        learning_rate=rate_of(plain.optimizers[0]),
        start=split(start, first.fused),
    )
    return replace(
        reference,
        nudged=[tensor for tensor in tensors if tensor.name in start and has_a_last_bit(tensor)],
        pinnable=[tensor for tensor in tensors if tensor.name in reference.moving],
    )


def budgets_to_store(reference: Reference, values: Pins, can_widen: bool) -> dict[str, Budget]:
    """For a port that runs freely or is pinned to these values, in any format that it may have."""
    own, yardsticks = computed_in(reference.plain), {EXACT, INEXACT}
    if not reference.is_widened:
        narrower = [format for format in DTYPES.values() if format.bits < own.bits]
        options = [(own, can_widen), *((format, False) for format in (own, *narrower))]
        yardsticks = {yardstick for option in options for yardstick in yardsticks_for(*option)}
    ways = (
        Measurement.along(reference, pins, len(reference.plain))
        for pins in (None, pins_in(values, reference))
    )
    wanted = {own.key(way.pins is not None): (own, way) for way in ways for own in yardsticks}
    return {key: own.applied(way) for key, (own, way) in sorted(wanted.items())}

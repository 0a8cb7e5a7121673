"""A script as the reference: where it begins, and the budgets that its recording keeps."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from lockstep.checking.measured.budget import measure
from lockstep.checking.measured.examination import randomness
from lockstep.checking.measured.measurement import Measurement
from lockstep.checking.measured.pairing.choice import SURVEY
from lockstep.checking.measured.reference import Reference, usable
from lockstep.recording.parts import split, split_quantities, whole_name
from lockstep.recording.pins import Pins
from lockstep.recording.values import Budget, Quantity, Recording, rate_of
from lockstep.running.subjects import LiveScript, Subject
from lockstep.storage.recordings import Stored
from lockstep_spec import Array, InputError

UNSEEN_BATCH = [1024]  # rows, for a script that calls no layer: enough to allow for long sums


def survey(script: Subject) -> Recording:
    return usable(script.record(SURVEY), "script")


def starting_at(
    script: LiveScript, tensors: list[Quantity], start: Mapping[str, Array]
) -> LiveScript:
    """Every run is given its start, so that all begin alike however the script draws it."""
    known = [tensor for tensor in tensors if tensor.name in start and tensor.kind != "counter"]
    pins = Pins(str(script.launcher.scratch.path()), known)
    pins.append(start)
    return replace(script, start=pins)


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


def budgets_to_store(reference: Reference, values: Pins) -> dict[str, Budget]:
    """For a port that runs freely, and for one that is pinned to these values."""
    free = Measurement(reference, reference.format, None, len(reference.plain))
    if message := randomness(free):
        raise InputError(message)
    pinned = replace(free, pins=replace(values, only=sorted(reference.moving)))
    return {"free": measure(free), "pinned": measure(pinned)}


def stored_budget(
    stored: Stored, reference: Reference, can_pin: bool
) -> tuple[Budget, Pins | None]:
    """Of the steps and the tensors that are compared, with the pins that it was measured for."""
    plain = reference.plain
    names = [tensor.name for tensor in split_quantities(stored.run.tensors, stored.run.fused)]
    columns = [0, *(1 + names.index(name) for name in plain.shapes)]
    budget = stored.budgets["pinned" if can_pin else "free"].of(len(plain), columns)
    if len(budget.tables["step"]) == len(plain):
        budget = replace(budget, doubt="")  # any was about a later step
    return budget, replace(stored.values, only=sorted(reference.moving)) if can_pin else None

"""Brief experiments that show what a generator does with its start and with its tensors."""

from dataclasses import replace

import numpy as np

from lockstep.checking.measured.reference import WHOLE_STEPS, Reference, plain_run
from lockstep.recording.parts import Parts, split
from lockstep.recording.pins import Pins
from lockstep.recording.plan import Plan
from lockstep.recording.steering import Steering
from lockstep.recording.trees import batch_shape
from lockstep.recording.values import Quantity, Recording, squeezed
from lockstep.running.subjects import Generator
from lockstep_spec import Array

# A trial shift must stand out from the change that it makes to an update, yet keep a model finite.
SHIFT_IN_STEPS = 4
SHIFT_OF_VALUE = 2.0**-6  # two last bits of bfloat16
SHIFT_OF_ZEROS = 1e-6  # for a tensor that has neither a size nor a step to go by


def as_reference(generator: Generator, steps: int | None) -> Reference:
    problem, recipe, plain = generator.problem, generator.recipe, plain_run(generator, steps)
    offered = {
        name: values.reshape(plain.shapes[name])
        for name, values in problem.start.items()
        if name in plain.shapes and squeezed(values.shape) == squeezed(plain.shapes[name])
    }
    ignored = _ignored_start(generator, plain, offered)
    start = {name: values for name, values in offered.items() if name not in ignored}
    reference = Reference(
        generator,
        plain,
        stops_early=len(plain) == steps,
        batch_shape=batch_shape(problem, recipe.batch_size),
        learning_rate=recipe.learning_rate,
        start=start,
        nudged=[tensor for tensor in plain.tensors if tensor.name in start],
        ignored_start=ignored,
        never_yielded=sorted(problem.start.keys() - plain.shapes - set(plain.unrecorded)),
    )
    moving = [tensor for tensor in plain.tensors if tensor.name in reference.moving]
    return replace(reference, pinnable=_pinnable(generator, plain, moving))


def in_parts(reference: Reference, parts: Parts) -> Reference:
    """A reference shows which tensors it has fused only when it runs, so this runs it again."""
    assert isinstance(reference.subject, Generator)
    if not parts:
        return reference
    generator = replace(reference.subject, parts=parts)
    plain = plain_run(generator, len(reference.plain))
    return replace(reference, subject=generator, plain=plain, start=split(reference.start, parts))


def _ignored_start(generator: Generator, plain: Recording, offered: dict[str, Array]) -> list[str]:
    """The parameters that do not follow when their values in `problem.start` are shifted."""
    start = generator.problem.start
    shifts = {
        name: _shift(plain, name, values).astype(values.dtype)
        for name, values in offered.items()
        if values.dtype.kind == "f"
    }
    shifted = {k: np.asarray(start[k] + by.reshape(start[k].shape)) for k, by in shifts.items()}
    problem = replace(generator.problem, start={**start, **shifted})
    run = replace(generator, problem=problem).record(Plan(1, head=1)) if shifts else Recording()
    if run.shapes != plain.shapes or not run.head:
        return []
    return [
        tensor.name
        for tensor, own, usual in zip(run.tensors, run.head[0], plain.head[0], strict=True)
        if tensor.kind == "parameter"
        and tensor.name in shifts
        and np.linalg.norm(own - usual) < np.linalg.norm(shifts[tensor.name]) / 2
    ]


def _pinnable(generator: Generator, plain: Recording, moving: list[Quantity]) -> list[Quantity]:
    """The tensors in which a write takes effect. In a yielded copy, none does."""
    if not moving or len(plain) < WHOLE_STEPS:
        return []
    first, second = (dict(zip(plain.shapes, step, strict=True)) for step in plain.head)
    shifts = {t.name: _shift(plain, t.name, first[t.name]) for t in moving}
    pins = Pins(str(generator.side.scratch.path()), moving)
    pins.append({name: first[name] + by for name, by in shifts.items()})
    run = generator.record(Plan(WHOLE_STEPS, head=WHOLE_STEPS, steering=Steering(pins)))
    pins.remove()
    if run.shapes != plain.shapes or len(run.head) < WHOLE_STEPS:
        return []
    steered = dict(zip(run.shapes, run.head[1], strict=True))

    def took_effect(name: str) -> bool:
        """Whether the shift is still there after the next step."""
        shift = shifts[name].astype(float)
        return bool(np.vdot(steered[name] - second[name], shift) > np.vdot(shift, shift) / 2)

    return [tensor for tensor in moving if took_effect(tensor.name)]


def _shift(plain: Recording, name: str, values: Array) -> Array:
    """Away from zero, so that a variance stays positive."""
    at = list(plain.shapes).index(name)
    with np.errstate(all="ignore"):
        step = np.linalg.norm(plain.head[-1][at] - plain.head[0][at])
        size = SHIFT_OF_VALUE * np.abs(values) + SHIFT_IN_STEPS * step / max(1, values.size) ** 0.5
    return np.copysign(size if size.any() else SHIFT_OF_ZEROS, values)

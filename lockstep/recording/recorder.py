"""Turning a run's steps into rows of numbers, whether a generator or a script takes them."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from lockstep.recording.gradients import Gradients
from lockstep.recording.parts import find_parts, split, split_quantities
from lockstep.recording.pins import require_room, stored_in
from lockstep.recording.plan import Plan, Step
from lockstep.recording.sampler import Sampler
from lockstep.recording.samples import thinned
from lockstep.recording.steering import Steerer, Steering
from lockstep.recording.tensors import (
    device_of,
    dtype_of,
    overwrite,
    quantities_of,
    shape_of,
    snapshot,
    to_array,
)
from lockstep.recording.values import (
    LOSS,
    Opening,
    Quantity,
    Recording,
    differing,
    squeezed,
    tensors_of,
)
from lockstep_spec import Array, InputError, Steps

FLUSH_SECONDS = 0.1  # often enough for a progress bar, and seldom enough to cost nothing
FLUSH_BYTES = 8 << 20  # of steps that wait to be sent
COSTLY_COPY = 1 << 16  # values. Smaller gradients are quicker to reduce all together.
MOST_VALUES = 1_000_000_000  # in a model, of which the harness holds about a dozen copies

Send = Callable[[Recording | Array], object]
"""Takes a recording with no steps as soon as the quantities are known, and then blocks of rows."""


class Recorder:
    """Sends steps as rows, and keeps all else that was seen. Other shapes end the recording."""

    def __init__(self, plan: Plan, send: Send) -> None:
        self.plan, self._send = plan, send
        self.steerer = Steerer(plan.steering or Steering(), plan.conditions.widened, plan.parts)
        self.steps = 0
        self.opening = Opening()
        """By the side's own names. Whoever runs the side fills it in before the first step."""
        self._seen, self._own_shapes = plan.blank(), plan.shapes or {}
        self._whole: list[Quantity] = []
        self._sampler: Sampler | None = None
        self._left_out: dict[str, Array] = {}
        self._pending: list[list[Any]] = []
        self._pending_bytes = 0
        self._began = self._flushed = self._first_flushed = time.perf_counter()

    @property
    def wants_more(self) -> bool:
        return self.steps < self.plan.limit and not self._seen.odd_step

    @property
    def unrecorded(self) -> list[str]:
        return self._seen.unrecorded

    @property
    def own_sizes(self) -> set[int]:
        return set(map(math.prod, self._own_shapes.values()))

    def describe(self, live: Mapping[str, Any], own: list[Quantity] | None = None) -> None:
        """Fix the quantities. Their kinds and formats are as the tensors report, unless given."""
        found = {name: shape_of(live[name]) for name in sorted(live)}
        self._own_shapes = self.plan.shapes or found
        own = own or quantities_of(live, self._own_shapes)
        require_size(own)
        for pins in self.plan.outputs:  # an earlier attempt may have written to them
            pins.clear()
        if self.plan.store:
            require_room(self.plan.store, own, self.plan.limit)
        # A counter may well stay on the CPU, as a PyTorch optimizer's does.
        devices = {device_of(live.get(t.name)) for t in own if t.kind == "parameter"}
        recorded, pairing = self._own_shapes, self.plan.pairing
        if pairing:
            if missing := differing(pairing.port_shapes, found):
                raise InputError(f"Run again, the code has no tensor like its {missing[0]}.")
            recorded, by_name = pairing.port_shapes, {tensor.name: tensor for tensor in own}
            own = [
                replace(by_name[sources[0]], name=name, shape=pairing.reference_shapes[name])
                for name, sources in pairing.sources.items()
            ]
        self._whole = own
        self._seen = replace(
            self._seen,
            tensors=split_quantities(own, self.plan.parts),
            unrecorded=sorted(live.keys() - recorded.keys()),
            device=", ".join(sorted(filter(None, devices))) or None,
            dtype=dtype_of(next(iter(live.values()))),
        )
        if self.plan.inquiry:
            self._sampler = Sampler(self.plan.inquiry, self._seen.tensors)
        self._send(self._seen)

    def add(self, step: Step) -> dict[str, Array]:
        """Record a step. Returns the values that the side must write into its tensors."""
        if not self._seen.dtype:
            self.describe(step.tensors)
        plan, loss = self.plan, snapshot(0.0 if step.loss is None else step.loss)
        # A sketch is taken at once. Whole tensors wait to be sent, so they must be copies.
        read = to_array if self._seen.sketched else snapshot
        own = {name: read(step.tensors[name]) for name in sorted(step.tensors)}
        found = {name: list(values.shape) for name, values in own.items()}
        unexpected = self._seen.sketched and found.keys() - self._own_shapes.keys()
        if squeezed(loss.shape) or unexpected or differing(self._own_shapes, found):
            odd = [replace(LOSS, shape=list(loss.shape)), *tensors_of(found)]
            self._seen = replace(self._seen, odd_step=odd)
            return {}
        self.steps += 1
        if step.loss is None:
            self._seen = replace(self._seen, shows_loss=False)
        if plan.pairing or plan.inquiry:
            own = {name: to_array(values) for name, values in own.items()}
        if plan.pairing:
            self._note_strays(own)
        values = self.as_reference(own)
        self._keep_whole(values)
        row = self.steerer.reported(values) if self._seen.sketched else values
        self._queue([loss, *(row[t.name] for t in self._seen.tensors), *self._update_of(step)])
        pins = self._pins(row, step.writable) if self.wants_more else {}
        if self._sampler:
            self._raw.add(self.as_reference(step.raw_gradients))
            self._sampler.add(
                split(values, plan.parts), split(pins, plan.parts), self._raw, self._given
            )
        self._raw.clear()
        self._given.clear()
        return self.as_own(pins) if pins else {}

    def take_gradient(self, name: str, values: Array, is_raw: bool) -> bool:
        """Ahead of its step, so that it need not be copied. False if it must come with the step."""
        plan, pairing = self.plan, self.plan.pairing
        if plan.survey or plan.store or values.size < COSTLY_COPY or not pairing:
            return False
        if pairing.port_shapes.get(name) != list(values.shape) or not pairing.stands_alone(name):
            return False
        (self._raw if is_raw else self._given).add(self.as_reference({name: values}))
        return True

    def as_reference(self, own: Mapping[str, Any]) -> dict[str, Any]:
        return self.plan.pairing.as_reference(own) if self.plan.pairing else dict(own)

    def as_own(self, values: Mapping[str, Array]) -> dict[str, Array]:
        pairing = self.plan.pairing
        return pairing.reversed().as_reference(values) if pairing else dict(values)

    def finish(self) -> Recording:
        self._flush()
        seconds = self._first_flushed - self._began, self._flushed - self._began
        samples = self._sampler.finish() if self._sampler else None
        return replace(self._seen, first_seconds=seconds[0], seconds=seconds[1], samples=samples)

    def _keep_whole(self, values: Mapping[str, Array]) -> None:
        plan = self.plan
        if plan.leave and self.steps % plan.leave.every == 0:
            plan.leave.append(values)
        if plan.store:
            stored_in(plan.store, self._whole)[0].append(values)
        if self.steps <= plan.head:
            in_parts = split(values, plan.parts)
            kept = (to_array(in_parts[tensor.name]) for tensor in self._seen.tensors)
            self._seen.head.append([np.array(thinned(v) if plan.thins_head else v) for v in kept])

    def _pins(self, reported: Mapping[str, Array], writable: set[str] | None) -> dict[str, Array]:
        pins = self.steerer.pins(self.steps)
        if writable is not None:
            reachable = self.plan.pairing.known_from(writable) if self.plan.pairing else writable
            pins = {name: pin for name, pin in pins.items() if name in reachable}
        self.steerer.pinned(reported, pins)
        return pins

    def _update_of(self, step: Step) -> list[Array]:
        """Keep what the optimizer was given. Returns the gradients' part of the row."""
        plan = self.plan
        if not plan.notes_updates:
            return []
        gradients = self.as_reference(step.gradients)
        if self.steps == 1:
            self._seen = replace(self._seen, fused=find_parts(gradients))
        if plan.survey and self.steps == 1:
            start = self.as_reference(self.opening.start)
            opening = replace(self.opening, start=start, gradients=gradients)
            self._seen = replace(self._seen, opening=opening)
        self._seen.optimizers.append(step.optimizers)
        self._given.add(gradients)
        self._seen.gradient_norms.append(self._given.norm)
        if plan.store:
            unseen = {t.name: np.broadcast_to(np.nan, t.shape) for t in self._whole}
            stored_in(plan.store, self._whole)[1].append(unseen | gradients)
        return self._given.sketches

    @cached_property
    def _given(self) -> Gradients:
        plan = self.plan
        return Gradients(self._columns, plan.parts, plan.updates, sampled=plan.inquiry is not None)

    @cached_property
    def _raw(self) -> Gradients:
        return Gradients(self._columns, self.plan.parts, sketched=False, sampled=True)

    @property
    def _columns(self) -> list[Quantity]:
        """A pairing gives their names and sizes even before the first step has ended."""
        if pairing := self.plan.pairing:
            return split_quantities(tensors_of(pairing.reference_shapes), self.plan.parts)
        return self._seen.tensors

    def _note_strays(self, own: Mapping[str, Array]) -> None:
        """A tensor with no partner may stay still, or be another name for one that has one."""
        seen = self._seen
        for name in (name for name in seen.unrecorded if name not in seen.strays):
            values = own[name]
            if name not in self._left_out:
                self._left_out[name] = self.opening.start.get(name, values.copy())
            first = self._left_out[name]
            twins = (own[other] for other in own.keys() - seen.unrecorded)
            if not any(np.array_equal(values, same, equal_nan=True) for same in (first, *twins)):
                seen.strays[name] = self.steps

    def _queue(self, values: list[Any]) -> None:
        self._pending.append(values)
        self._pending_bytes += sum(value.nbytes for value in values)
        waited = time.perf_counter() - self._flushed
        if self.steps == 1 or self._pending_bytes > FLUSH_BYTES or waited > FLUSH_SECONDS:
            self._flush()
        if self.steps == 1:
            self._first_flushed = self._flushed

    def _flush(self) -> None:
        rows = [np.concatenate(list(map(to_array, own)), axis=None) for own in self._pending]
        self._pending.clear()
        self._flushed, self._pending_bytes = time.perf_counter(), 0
        if rows:
            self._send(np.array(rows, float))


def record(steps: Steps, plan: Plan, send: Send) -> Recording:
    """Record steps that need no steering, such as a backend's."""
    recorder = Recorder(plan, send)
    return drain(recorder, (Step(loss, tensors) for loss, tensors in steps))


def drain(recorder: Recorder, steps: Iterable[Step]) -> Recording:
    """Record steps that come when they are asked for."""
    try:
        for step in steps:
            overwrite(step.tensors, recorder.add(step))
            if not recorder.wants_more:
                break
    finally:
        seen = recorder.finish()  # the steps before an exception are evidence too
    return seen


def require_size(tensors: list[Quantity]) -> None:
    if (size := sum(tensor.size for tensor in tensors)) > MOST_VALUES:
        raise InputError(
            f"The model has {size:,} values, and Lockstep takes up to {MOST_VALUES:,}. Judge it "
            "with fewer or narrower layers."
        )

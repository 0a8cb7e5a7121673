"""Turning whatever an implementation yields into rows of numbers."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from lockstep.recording.sketch import sketch
from lockstep.recording.tensors import device_of, dtype_of, quantities_of, snapshot, to_array
from lockstep.recording.values import (
    LOSS,
    Recording,
    Shapes,
    differing,
    squeezed,
    tensors_of,
)
from lockstep_spec import Array, InputError, Steps

FLUSH_SECONDS = 0.1  # often enough for a progress bar, and seldom enough to cost nothing
FLUSH_BYTES = 8 << 20  # of steps that wait to be sent
CONTRACT = "`yield loss, {'weights': w, 'bias': b}` once per update"

Send = Callable[[Recording | Array], None]
"""Takes a recording with no steps as soon as the quantities are known, and then blocks of rows."""


@dataclass(frozen=True)
class Plan:
    """What to record of a run."""

    limit: int
    """The most steps to take."""
    shapes: Shapes | None = None
    """The tensors to record whole. Without them, all that the first step yields are sketched."""
    head: int = 0
    """How many of the first steps are also kept as they are."""

    def blank(self) -> Recording:
        """The recording of a run that yields nothing."""
        return Recording(tensors_of(self.shapes or {}), sketched=self.shapes is None)


def checked(steps: object) -> Steps:
    """A user's steps, each of which must be a loss and a mapping of tensors."""
    if not isinstance(steps, Iterable) or isinstance(steps, tuple | Mapping):
        raise InputError(f"The function returned {type(steps).__name__}. It must {CONTRACT}.")
    for number, step in enumerate(steps, start=1):
        match step:
            case (loss, Mapping() as tensors) if tensors:
                yield loss, {str(name): value for name, value in tensors.items()}
            case _:
                raise InputError(
                    f"Step {number} yielded {step!r:.80}. The function must {CONTRACT}."
                )


def record(steps: Steps, plan: Plan, send: Send) -> Recording:
    """Send the steps as rows, and return all else that was seen. Other shapes end the recording."""
    seen, shapes = plan.blank(), plan.shapes or {}
    flatten = sketch if seen.sketched else np.ravel
    head: list[list[Array]] = []
    pending: list[list[Any]] = []
    began = flushed = first_flushed = time.perf_counter()
    pending_bytes = 0

    def flush() -> None:
        nonlocal flushed, pending_bytes
        rows = [[to_array(value) for value in values] for values in pending]
        pending.clear()
        flushed, pending_bytes = time.perf_counter(), 0
        head.extend(row[1:] for row in rows[: plan.head - len(head)])
        if rows:
            send(np.array([np.concatenate(list(map(flatten, row))) for row in rows], float))

    try:
        for number, (loss, live) in enumerate(islice(steps, plan.limit), start=1):
            loss, copies = snapshot(loss), {name: snapshot(live[name]) for name in sorted(live)}
            found = {name: list(copy.shape) for name, copy in copies.items()}
            if number == 1:
                shapes = shapes or found
                send(seen := _described(seen, live, shapes))
            unexpected = seen.sketched and found.keys() - shapes.keys()
            if squeezed(loss.shape) or unexpected or differing(shapes, found):
                odd = [replace(LOSS, shape=list(loss.shape)), *tensors_of(found)]
                seen = replace(seen, odd_step=odd)
                break
            pending.append([loss, *(copies[name] for name in shapes)])
            pending_bytes += sum(value.nbytes for value in pending[-1])
            waited = time.perf_counter() - flushed
            if number == 1 or pending_bytes > FLUSH_BYTES or waited > FLUSH_SECONDS:
                flush()
            if number == 1:
                first_flushed = flushed
    finally:
        flush()  # the steps before an exception are evidence too
    return replace(seen, head=head, first_seconds=first_flushed - began, seconds=flushed - began)


def _described(blank: Recording, live: Mapping[str, Any], shapes: Shapes) -> Recording:
    tensors, first = quantities_of(live, shapes), next(iter(live.values()))
    others = sorted(live.keys() - shapes.keys())
    # A counter may well stay on the CPU, as a PyTorch optimizer's does.
    devices = {device_of(live.get(t.name)) for t in tensors if t.kind == "parameter"}
    device = ", ".join(sorted(filter(None, devices))) or None
    return replace(blank, tensors=tensors, unrecorded=others, device=device, dtype=dtype_of(first))

"""Turning whatever an implementation yields into rows of numbers."""

import time
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any

import numpy as np

from lockstep.recording.sketch import sketch
from lockstep_spec import Array, InputError

FLUSH_SECONDS = 0.1
FLUSH_BYTES = 8 << 20
WHOLE_STEPS = 2  # of a sketched run, these first steps are also kept as they are
CONTRACT = "`yield loss, {'weights': w, 'bias': b}` once per update"

Message = dict[str, Any]
Shapes = dict[str, list[int]]


def record(
    steps: object, limit: int, shapes: Shapes | None, send: Callable[[Message], None]
) -> Message:
    """Send up to `limit` steps as rows, and return what else was seen of the run.

    With `shapes`, a row is the loss and those parameters. Without, the first step sets the
    shapes and a row holds a sketch of each parameter. Recording stops at a step of other shapes.
    """
    if not isinstance(steps, Iterable) or isinstance(steps, tuple | Mapping):
        raise InputError(f"The function returned {type(steps).__name__}. It must {CONTRACT}.")
    sketched = shapes is None
    seen: Message = {"shapes": shapes, "head": []}
    pending: list[list[Any]] = []
    began = flushed = time.perf_counter()
    pending_bytes = 0

    def flush() -> None:
        nonlocal flushed, pending_bytes
        rows = [[to_array(value) for value in values] for values in pending]
        pending.clear()
        flushed, pending_bytes = time.perf_counter(), 0
        seen.setdefault("first_seconds", flushed - began)
        seen["seconds"] = flushed - began
        if rows:
            if sketched:
                seen["head"] += [row[1:] for row in rows[: WHOLE_STEPS - len(seen["head"])]]
            flatten = sketch if sketched else np.ravel
            send({"rows": np.array([np.concatenate(list(map(flatten, r))) for r in rows], float)})

    try:
        for number, step in enumerate(islice(steps, limit), start=1):
            loss, parameters = _split(step, number)
            if number == 1:
                seen |= placement(next(iter(parameters.values())))
            loss, parameters = snapshot(loss), {k: snapshot(v) for k, v in parameters.items()}
            found = {name: list(parameters[name].shape) for name in sorted(parameters)}
            shapes = seen["shapes"] = shapes or found
            extra = sketched and found.keys() - shapes.keys()
            if squeezed(loss.shape) or extra or differing(shapes, found):
                seen["odd_shapes"] = {"loss": list(loss.shape), "parameters": found}
                break
            pending.append([loss, *(parameters[name] for name in shapes)])
            pending_bytes += sum(value.nbytes for value in pending[-1])
            waited = time.perf_counter() - flushed
            if number == 1 or pending_bytes > FLUSH_BYTES or waited > FLUSH_SECONDS:
                flush()
    finally:
        flush()  # the steps before an exception are evidence too
    return seen


def snapshot(value: Any) -> Any:
    """A copy that later in-place updates cannot change."""
    if hasattr(value, "detach") and value.device.type != "cpu":
        return value.detach().clone()  # fetched later, so that the device need not wait for us
    return np.array(to_array(value))


def to_array(value: Any) -> Array:
    """Python numbers, arrays and any framework's tensors as NumPy floats."""
    if isinstance(value, list | tuple):
        return np.array([to_array(item) for item in value])
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if value.element_size() < 4 else value  # NumPy has no bfloat16
    array = np.asarray(value)
    if value is None or array.dtype.kind in "SUc":
        raise InputError(f"The function yielded {value!r} where a real number belongs.")
    return array if array.dtype in (np.float32, np.float64) else array.astype(np.float64)


def squeezed(shape: Iterable[int]) -> list[int]:
    """Axes of length one are forgiven."""
    return [length for length in shape if length != 1]


def differing(expected: Shapes, found: Shapes) -> list[str]:
    """The expected names that are missing, or that have another shape."""
    return [k for k in expected if k not in found or squeezed(found[k]) != squeezed(expected[k])]


def _split(step: object, number: int) -> tuple[Any, dict[str, Any]]:
    match step:
        case (loss, Mapping() as parameters) if parameters:
            return loss, {str(name): value for name, value in parameters.items()}
    raise InputError(f"Step {number} yielded {step!r:.80}. The function must {CONTRACT}.")


def placement(value: object) -> Message:
    """Where a value really lives, and its type, in the words of whichever framework made it."""
    device = str(getattr(value, "device", "") or "cpu").lower().rpartition("device:")[2]
    dtype = getattr(value, "dtype", "float64")
    name = str(getattr(dtype, "name", dtype)).removeprefix("torch.")
    return {"device": "cpu" if "cpu" in device else device, "dtype": name}

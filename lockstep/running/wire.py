"""Messages between the harness and a worker: a line of JSON, then the bytes of its arrays.

The two ends may run different versions of Python and NumPy, so nothing here is pickled.
Large problems do not travel at all: they are written once, and every worker maps the same pages.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from lockstep_spec import Array, Problem

Message = dict[str, Any]


def send(stream: IO[bytes], message: Mapping[str, Any]) -> None:
    """Write a message whose values are JSON, with arrays at any depth."""
    arrays: list[Array] = []

    def describe(value: Array | np.generic) -> object:
        if isinstance(value, np.generic):
            return value.item()
        arrays.append(np.asarray(value, order="C"))
        return {"$array": [value.dtype.str, value.shape]}

    stream.write(json.dumps(message, default=describe).encode() + b"\n")
    for array in arrays:
        stream.write(array.reshape(-1).view(np.uint8).data)
    stream.flush()


def receive(stream: IO[bytes]) -> Message:
    """Read one message. Raises EOFError when the other end has gone."""

    def restore(value: Message) -> Message | Array:
        if "$array" not in value:
            return value
        dtype, shape = value["$array"]
        array = np.empty(shape, dtype)
        if stream.readinto(array.reshape(-1).view(np.uint8)) != array.nbytes:  # type: ignore[attr-defined]
            raise EOFError
        return array

    line = stream.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    return json.loads(line, object_hook=restore)


MAPPED_FROM_BYTES = 1 << 20


def pack(problem: Problem, stem: Path) -> Message:
    """A problem as a message, with its large arrays in files whose names begin with `stem`."""

    def store(array: Array, name: object) -> Array | str:
        if array.nbytes < MAPPED_FROM_BYTES:
            return array
        np.save(path := f"{stem}-{name}.npy", np.ascontiguousarray(array), allow_pickle=False)
        return path

    return {
        "features": store(problem.features, "features"),
        "labels": store(problem.labels, "labels"),
        "start": {name: store(v, i) for i, (name, v) in enumerate(problem.start.items())},
    }


def unpack(message: Message) -> Problem:
    """The problem in a message. A write to a mapped page makes a private copy."""

    def load(stored: Array | str) -> Array:
        return np.asarray(np.load(stored, mmap_mode="c")) if isinstance(stored, str) else stored

    start = {name: load(stored) for name, stored in message["start"].items()}
    return Problem(load(message["features"]), load(message["labels"]), start)

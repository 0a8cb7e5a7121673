"""Messages between the harness and a worker: a line of JSON, then the bytes of its arrays.

The two ends may run different versions of Python and NumPy, so nothing here is pickled.
Large problems do not travel at all: they are written once, and every worker maps the same pages.
"""

import json
from dataclasses import dataclass, fields
from importlib import import_module
from itertools import count
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np

from lockstep.recording.trees import with_arrays
from lockstep_spec import Array, Problem

MAPPED_FROM_BYTES = 1 << 20  # below this, a pipe is quicker than a file


@dataclass(frozen=True)
class Answer:
    """The last message of a request. Any before it show that the worker is making progress."""

    value: Any
    """On a failure, its text."""
    failure: Literal["refused", "peer lost", "raised"] | None = None


@dataclass(frozen=True)
class Spent:
    """The worker will exit once it has answered."""


def send(stream: IO[bytes], message: object) -> None:
    """Write JSON values, arrays and Lockstep's own dataclasses, nested to any depth."""
    arrays: list[Array] = []

    def describe(value: Any) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, Mapped):
            return {"$file": value.path}
        if isinstance(value, np.ndarray):
            arrays.append(np.asarray(value, order="C"))
            return {"$array": [value.dtype.str, value.shape]}
        content = {field.name: getattr(value, field.name) for field in fields(value)}
        return {"$type": [type(value).__module__, type(value).__name__], **content}

    stream.write(json.dumps(message, default=describe).encode() + b"\n")
    for array in arrays:
        stream.write(array.reshape(-1).view(np.uint8).data)
    stream.flush()


def receive(stream: IO[bytes]) -> Any:
    """Read one message. Raises EOFError when the other end has gone."""

    def restore(value: dict[str, Any]) -> object:
        if "$type" in value:
            module, name = value.pop("$type")
            return getattr(import_module(module), name)(**value)
        if "$file" in value:  # a write to a mapped page makes a private copy
            return np.asarray(np.load(value["$file"], mmap_mode="c"))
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


@dataclass(frozen=True)
class Mapped:
    """An array in a file. It arrives as the array."""

    path: str


def packed(problem: Problem, stem: Path) -> Problem:
    """A problem to send, with its large arrays in files whose names begin with `stem`."""

    numbers = count()

    def store(array: Array) -> Any:
        if array.nbytes < MAPPED_FROM_BYTES:
            return array
        path = f"{stem}-{next(numbers)}.npy"
        np.save(path, np.ascontiguousarray(array), allow_pickle=False)
        return Mapped(path)

    return with_arrays(problem, store)

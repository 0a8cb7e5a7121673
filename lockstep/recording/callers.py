"""Who called a framework, as the call stack shows."""

import inspect
import linecache
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import FrameType

OURS = re.compile(r"lockstep\.|functools|contextlib")
PLUMBING = re.compile(
    r"torch\.(overrides|_dynamo|utils\._)|jax\.|tensorflow\.|keras\.src\.(backend|random)"
)
"""These modules pass a draw on for someone else."""
INITIALISER = re.compile(r"_*init(_\w*|ialize\w*)?|\w+_init|reset_parameters|build|setup")
INITIALISERS_MODULE = re.compile(r"torch\.nn\.init|.*\.initializers|_frozen_importlib|importlib")
TRANSLATED = "__autograph_generated_file"  # what tf.function runs in place of the user's file
LINES_OF_A_MASK = 4  # from its draw to its rounding


@dataclass(frozen=True)
class Caller:
    """The nearest function that has its own use for the numbers."""

    name: str
    line: str
    next_lines: str
    """With that line."""
    shapes: list[tuple[int | None, ...]]
    """Of the arrays that it holds."""

    @classmethod
    def find(cls) -> "Caller":
        frame = next(own for own in frames() if not PLUMBING.match(module_of(own)))
        file, first = file_of(frame), frame.f_lineno
        lines = [linecache.getline(file, first + more) for more in range(LINES_OF_A_MASK)]
        owner = type(frame.f_locals.get("self")).__name__
        arrays = (own for own in frame.f_locals.values() if hasattr(type(own), "ndim"))
        shapes = [tuple(array.shape) for array in arrays if array.ndim]
        return cls(f"{owner}.{frame.f_code.co_name}", lines[0], "".join(lines), shapes)

    def would_spread(self, mask: Sequence[int | None]) -> bool:
        """Whether it holds an array over which a mask of this shape would be broadcast."""

        def is_larger(shape: Sequence[int | None]) -> bool:
            pairs = [(own, other) for own, other in zip(mask, shape, strict=True) if own != other]
            return {own for own, _ in pairs} - {None} == {1}

        same_rank = (shape for shape in self.shapes if len(shape) == len(mask))
        return len(mask) < 2 or any(map(is_larger, same_rank))


def call_of(function: str) -> str:
    """Such as `torch.randn at model.py:12`. The line is the user's own, where there is one."""
    frame = next(filter(is_users, frames()), None)
    if frame is None:
        return function
    if TRANSLATED in frame.f_code.co_filename:
        return f"{function} in {frame.f_code.co_name.removeprefix('tf__')}"
    return f"{function} at {Path(file_of(frame)).name}:{frame.f_lineno}"


def is_setting_up() -> bool:
    """Whether this is a layer's initialiser, or a library that is being imported."""
    for frame in frames():
        if INITIALISERS_MODULE.match(module_of(frame)):
            return True
        if is_users(frame):
            return bool(INITIALISER.fullmatch(frame.f_code.co_name))
    return False


def is_users(frame: FrameType) -> bool:
    return _is_users(file_of(frame), module_of(frame))


@cache  # a trace asks at every call
def _is_users(file: str, module: str) -> bool:
    is_installed = "-packages" in file or file.startswith(
        (sys.base_prefix + "/lib/python", "<frozen")
    )
    return not (is_installed or OURS.match(module))


def all_frames() -> Iterator[FrameType]:
    """The innermost first."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame


def frames() -> Iterator[FrameType]:
    """But for Lockstep's own."""
    return filter(is_not_ours, all_frames())


def is_not_ours(frame: FrameType) -> bool:
    code = frame.f_code
    is_a_dataclass = code.co_name == "__init__" and code.co_filename == "<string>"
    return not (OURS.match(module_of(frame)) or is_a_dataclass)


def file_of(frame: FrameType) -> str:
    """The code of a function that was sent from another process has lost its file's name."""
    name = frame.f_code.co_filename
    return (
        frame.f_globals.get("__file__", name)
        if name.startswith("<") and "frozen" not in name
        else name
    )


def module_of(frame: FrameType) -> str:
    return frame.f_globals.get("__name__") or ""

"""An operation's line, layer and settings, as the call stack shows them."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from types import FrameType
from typing import Any

import numpy as np

from lockstep.recording.callers import all_frames, file_of, frames, is_not_ours, is_users, module_of
from lockstep.recording.traces import Layer, Line, Operation

UNTRACED = re.compile(
    r"torch\.(optim\.(?!optimizer|lbfgs)|nn\.init|nn\.utils\.clip_grad)|optax\.(?!losses)"
    r"|keras\.src\.(optimizers|metrics)|.*\.initializers|lockstep\.recording\.tensors"
)
"""No loss depends on what these compute."""
PASSES_ON = re.compile(r"_|<|.*(wrapper|inner|handler|dispatch|bind|call|traceback|cache_miss)")
"""A function that only leads to another."""
MODES = {"training": True, "deterministic": False, "use_running_average": False}
"""The names that layers have for their mode, each with the value that means training."""
CALLS = "__call__", "_call_impl", "forward", "call"
MADE_AT = "_lockstep_made_at"  # an attribute, so that a copy of a layer has it too
MOST_ITEMS = 4  # in a setting such as a stride


@dataclass(frozen=True)
class Layers:
    """What one framework's layers are."""

    is_layer: Callable[[object], bool]
    path_of: Callable[[Sequence[Any]], str]
    """Takes the layers that are running, the outermost first."""
    has_whole_operations: bool = False
    """Whether an operation is what a user would call one, and not a piece of a function."""


def note_making(layer: object) -> None:
    if line := users_line():
        vars(layer).setdefault(MADE_AT, f"{line.file}:{line.number}")


def making(initialise: Callable[..., Any], layer: object, /, *arguments: Any, **named: Any) -> None:
    """Stands in for a class's initialiser."""
    initialise(layer, *arguments, **named)
    note_making(layer)


def changing(assign: Callable[..., Any], layer: object, name: str, value: object) -> None:
    """Stands in for an assignment. A line that changes a setting counts as the layer's making."""
    is_a_setting = name in vars(layer) and name not in MODES and _plain(value) is not None
    assign(layer, name, value)
    if is_a_setting and is_users(frame := next(frames())):
        vars(layer)[MADE_AT] = f"{file_of(frame)}:{frame.f_lineno}"


def users_line() -> Line | None:
    return next(map(_line_of, filter(is_users, frames())), None)


def called_function() -> str | None:
    """The library's function or method that the user's nearest line is calling."""
    names = (frame.f_code.co_name for frame in takewhile(lambda f: not is_users(f), frames()))
    return next((name for name in reversed(list(names)) if not PASSES_ON.match(name)), None)


def made_at(layer: object) -> Line | None:
    file, _, number = vars(layer).get(MADE_AT, "").rpartition(":")
    return Line(file, int(number)) if file else None


def described(layer: object, is_called_directly: bool = True) -> Layer:
    settings = plain_settings(vars(layer))
    return Layer(type(layer).__name__, settings, made_at(layer), is_called_directly)


def operation_here(
    name: str, settings: Mapping[str, Any], layers: Layers
) -> tuple[Operation, int] | None:
    """With a number for its site. None where nothing is traced."""
    stack = []
    for frame in all_frames():
        if UNTRACED.match(module_of(frame)):
            return None
        if is_not_ours(frame):
            stack.append(frame)
    owners = _layers_at_work(stack, layers, *CALLS, "__init__")
    pairs = list(zip(stack, owners, strict=True))
    running = list({id(own): own for own in reversed(owners) if own is not None}.values())
    users = next((depth for depth, frame in enumerate(stack) if is_users(frame)), len(stack))
    inside = {id(own) for own in owners[:users] if own is not None}

    layer, settings = None, plain_settings(settings)
    if inside:
        layer = described(running[-1], is_called_directly=len(inside) == 1)
        settings = _mode([frame for frame, own in pairs if own is running[-1]]) | settings
        name = name if layers.has_whole_operations else layer.kind
    elif not layers.has_whole_operations and (public := _public_function(stack[:users])):
        name, settings = public.f_code.co_name, plain_settings(_arguments(public))
    # A user's subclass of a library's layer only passes the call on.
    callers = (f for f, own in pairs[users:] if is_users(f) and not (layer and own is running[-1]))
    line = next(map(_line_of, callers), None)
    module = None
    if running:
        is_called = any(own is running[-1] for own in _layers_at_work(stack, layers, *CALLS))
        module = layers.path_of(running) if is_called else ""
    site = hash((name, module, *((frame.f_code.co_name, frame.f_lasti) for frame in stack)))
    outside = takewhile(lambda pair: pair[1] is None, reversed(pairs))
    entered_at = [line, *(_line_of(frame) for frame, _ in outside if is_users(frame))][-1]
    lines = tuple(map(_line_of, filter(is_users, reversed(stack))))
    return Operation(name, line, module, settings, layer, entered_at, lines), site


def _layers_at_work(stack: list[FrameType], layers: Layers, *methods: str) -> list[Any]:
    """Each frame's layer, if that is in one of these methods, and not only in its `fit`."""
    selves = [own if layers.is_layer(own := f.f_locals.get("self")) else None for f in stack]
    at_work = {id(own) for f, own in zip(stack, selves, strict=True) if f.f_code.co_name in methods}
    return [own if id(own) in at_work else None for own in selves]


def plain_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are numbers, words, switches or functions, or a few of them."""
    settings = {name: _plain(value) for name, value in given.items() if name[0] != "_"}
    return {name: value for name, value in settings.items() if value is not None}


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        items = list(map(_plain, value[: MOST_ITEMS + 1]))
        return items if 0 < len(items) <= MOST_ITEMS and None not in items else None
    if isinstance(value, float | np.floating):
        return float(value) if math.isfinite(value) else str(value)
    if isinstance(value, bool | int | str):
        return value
    return getattr(value, "__name__", None) if callable(value) else None


def _mode(layers_frames: list[FrameType]) -> dict[str, bool]:
    for frame in layers_frames:
        layer = frame.f_locals["self"]
        if hasattr(layer, "moving_mean") and not layer.trainable:  # Keras then infers in any mode
            return {"training": False}
        for name in MODES.keys() & set(frame.f_code.co_varnames):
            return {"training": bool(frame.f_locals.get(name)) == MODES[name]}
    return {}


def _public_function(library_frames: list[FrameType]) -> FrameType | None:
    """The one that the user called."""
    outermost_first = reversed(library_frames)
    public = (f for f in outermost_first if f.f_code.co_name in f.f_globals)
    return next((frame for frame in public if not PASSES_ON.match(frame.f_code.co_name)), None)


def _arguments(frame: FrameType) -> dict[str, Any]:
    code = frame.f_code
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return {name: frame.f_locals.get(name) for name in names}


def _line_of(frame: FrameType) -> Line:
    return Line(file_of(frame), frame.f_lineno)

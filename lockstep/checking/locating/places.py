"""From a parting to the location that users read."""

import linecache
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from lockstep.checking.locating.front import Front
from lockstep.checking.locating.names import contradict, differing, family, settings_of
from lockstep.checking.locating.parting import How, Parting
from lockstep.checking.locating.preparation import prepared_at, reordered_at
from lockstep.checking.locating.twins import Side
from lockstep.findings import LayerGap, Location, Place
from lockstep.recording.formats import Format
from lockstep.recording.traces import INPUT, Line, Operation, Trace

LINES_AROUND = 3  # on the page
MOST_SETTINGS = 4
WORDS: dict[How, str] = {
    "operation": "The sides agree up to the input of {}, and differ after it.",
    "order": "After {}, the sides have equal values in another order. So a transpose, reshape "
    "or flatten is wrong.",
    "input": "The sides first differ at {}, in data such as the batch, a mask or a table.",
    "port lacks": "The sides agree up to {}. The port then lacks an operation of the reference's.",
    "port skips": "The sides agree up to the input of {}, but the reference has an operation "
    "before it that the port lacks.",
    "reference lacks": "The sides agree up to the input of {}, which the reference does not have.",
    "loop": "The sides agree up to {}. The port then loops over another axis than the reference.",
    "wiring": "The port gives {} the output of {}, where the reference gives it that of {}.",
    "piece": "The port gives {} another of the results of {} than the reference does.",
    "overwritten": "The port overwrites what the reference gives {}, with a result of {}.",
    "unused": "The port computes {2} and does not keep it, so {0} is given the output of {1}.",
    "untied": "The reference has one parameter for {} and {}, where the port has two.",
    "tied": "The port has one parameter for {} and {}, where the reference has two.",
    "gradient": "The forward passes agree. Going back, the gradients agree as far as {}, and "
    "differ behind it.",
}
IN_THE_UPDATE = "The forward passes agree, and the sides part in what is done with the gradients."
BETWEEN_PASSES = (
    "Each backward pass is right, but the {} changes the gradients between two micro-batches, "
    "in {}."
)
IN_STATISTICS = "The parameters agree, and the sides part in the running statistics of {}."
OTHER_INPUT = "The sides take in other values here. They were made on this line, or before it."
OTHER_ROWS = "The sides have equal data at {}, but in another order."


def location_of(parting: Parting, front: Front) -> Location:
    """`front` is the port's."""
    port = front.side
    own = _operation(port, parting.port, parting)
    true = _operation(port.other, parting.reference, parting)
    shown = own or true
    assert shown
    compares = parting.how in ("operation", "order", "loop")
    blames_layer = _blames_layer(own, true, compares)
    if own and parting.how == "gradient" and own.bends_gradient and port.trace.framework == "torch":
        blames_layer = False  # it is called under no_grad
    if own and parting.line:
        layer = own.layer if own.line == parting.line else None
        own, blames_layer = replace(own, line=parting.line, layer=layer), False
    return Location(
        place_of(own, true if compares else None, blames_layer),
        place_of(true, own if compares else None, _blames_layer(true, own, compares)),
        _words(parting, shown).format(*map(_title, (shown, *parting.others))),
        list(_layers_in_order(front, parting.port)),
    )


def _words(parting: Parting, shown: Operation) -> str:
    if parting.how == "order" and parting.fault_in == "data":
        return OTHER_ROWS
    if parting.how == "input" and shown.name == INPUT:
        return OTHER_INPUT
    return WORDS[parting.how]


def _operation(side: Side, place: int | None, parting: Parting) -> Operation | None:
    """Data that comes from NumPy is followed back into it."""
    if place is None:
        return None
    value, in_numpy = side.values[place], None
    if parting.fault_in == "data":
        is_fresh = parting.how == "input" and not value.inputs
        in_numpy = prepared_at(side, value.fingerprint) if is_fresh else None
        in_numpy = in_numpy or reordered_at(side, value.fingerprint)
    return in_numpy or value.operation


def in_the_update(
    own: Operation | None, true: Operation | None, *, is_statistic: bool, blames_settings: bool
) -> Location | None:
    if not (shown := own or true):
        return None
    return Location(
        place_of(own, true if is_statistic else None, blames_settings),
        place_of(true, own if is_statistic else None, blames_settings),
        IN_STATISTICS.format(_title(shown)) if is_statistic else IN_THE_UPDATE,
    )


def between_passes(own: Operation | None, true: Operation | None) -> Location:
    """Only one side has such an operation."""
    shown = own or true
    assert shown
    words = BETWEEN_PASSES.format("port" if own else "reference", shown.name)
    return Location(place_of(own, None, False), place_of(true, None, False), words)


def in_the_port(operation: Operation) -> Location:
    """Where the reference has no operations to show."""
    return Location(
        place_of(operation, None, False), None, WORDS["operation"].format(_title(operation))
    )


def first_in(format: Format, trace: Trace) -> Location | None:
    """The port's first operation that gives an activation in this format."""
    for value in trace.values:
        if value.is_learned and not value.is_from_outside and value.dtype == format.name:
            words = f"The port first computes in {format.name} at {_title(value.operation)}."
            # Under autocast the layer is as it should be, and the call is to blame.
            given = (trace.values[at] for at in value.inputs)
            is_cast = any(own.is_learned and own.dtype != format.name for own in given)
            is_autocast = trace.framework == "torch" and is_cast
            return Location(place_of(value.operation, None, not is_autocast), None, words)
    return None


def place_of(
    operation: Operation | None, other: Operation | None, blames_layer: bool
) -> Place | None:
    """With the settings that the `other` side's operation does not share."""
    if operation is None:
        return None
    made_at = operation.layer and operation.layer.made_at
    line = (blames_layer and made_at) or operation.line or Line("", 0)
    settings: dict[str, Any] = {}
    if other:
        kinds = [(own.name, own.layer and own.layer.kind) for own in (operation, other)]
        settings = differing(settings_of(operation), settings_of(other), kinds[0] == kinds[1])
    numbers = range(max(1, line.number - LINES_AROUND), line.number + LINES_AROUND + 1)
    linecache.checkcache(line.file)
    source = {n: text.rstrip() for n in numbers if (text := linecache.getline(line.file, n))}
    other_line = next((own for own in (operation.line, made_at) if own and own != line), None)
    return Place(
        file=_shortened(line.file),
        line=line.number,
        module=operation.module or "",
        operation=operation.name,
        settings=dict(list(settings.items())[:MOST_SETTINGS]),
        called_at=_written(other_line) if other_line == operation.line else None,
        made_at=_written(other_line) if other_line != operation.line else None,
        source=source,
    )


def _blames_layer(operation: Operation | None, other: Operation | None, compares: bool) -> bool:
    """Whether the line to change is the one that made the layer, and not the one that calls it."""
    if not (operation and operation.layer):
        return False
    if not operation.layer.is_called_directly:
        return True
    if not (compares and other):
        return False
    others = other.layer.settings if other.layer else other.settings
    return family(operation) != family(other) or contradict(operation.layer.settings, others)


def _title(operation: Operation) -> str:
    if operation.layer and operation.module:
        return operation.module
    return f"{operation.name} in {operation.module}" if operation.module else operation.name


def _layers_in_order(front: Front, blamed: int | None) -> Iterator[LayerGap]:
    """The last value of each. One that is only a step on the way to a twin is left out."""
    side = front.side
    last: dict[str, int] = {}
    for place in filter(side.is_activation, range(len(side.values))):
        is_shown = place in front.parted or side.gap(place) <= front.tolerance
        if is_shown and side.gap(place) < float("inf") and side.wholes(place)[-1].is_telling:
            operation = side.values[place].operation
            if side.sites[side.values[place].site][0] == place:
                last[_title(operation)] = place
    guilty = None if blamed is None else _title(side.values[blamed].operation)
    for title, place in sorted(last.items(), key=lambda item: item[1]):
        yield LayerGap(title, side.gap(place), title == guilty)


def _written(line: Line | None) -> str | None:
    return f"{_shortened(line.file)}:{line.number}" if line else None


def _shortened(file: str) -> str:
    return os.path.relpath(file) if file and Path(file).is_relative_to(Path.cwd()) else file

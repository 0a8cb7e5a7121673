"""Confirming that one side's dropout or normalisation is in evaluation mode."""

import re
from collections.abc import Iterator

import numpy as np

from lockstep.checking.causes import against_reference, both_sides
from lockstep.checking.locating.names import settings_of
from lockstep.checking.measured.inquiry import Inquired
from lockstep.findings import Diagnosis
from lockstep.recording.traces import Operation
from lockstep.recording.values import Recording
from lockstep_spec import Array

HAS_A_MODE = re.compile(r"drop|batch_?norm", re.IGNORECASE)


def at_the_parting(inquired: Inquired, own: Operation, true: Operation) -> Iterator[Diagnosis]:
    """Code that is written out has no mode, but its running statistics show one."""
    modes = [settings_of(operation).get("training") for operation in (own, true)]
    for side, moves in enumerate(_moving_statistics(inquired)):
        if modes[side] is None and modes[1 - side] is False and moves[inquired.row].any():
            modes[side] = True
    if set(modes) != {True, False} or not any(map(_has_a_mode, (own, true))):
        return
    # A side that has no such layer at all is in no mode that matters.
    if False in _modes_in((inquired.port, inquired.reference)[modes.index(False)]):
        yield _diagnosis(inquired, is_the_ports=not modes[0])


def in_all_layers(inquired: Inquired) -> Iterator[Diagnosis]:
    """Behind another fault: one side trains in every such layer, and the other rests in some."""
    own, true = map(_modes_in, (inquired.port, inquired.reference))
    if {True} in (own, true) and False in own | true:
        yield _diagnosis(inquired, is_the_ports=False in own)


def row_of_a_later_rest(inquired: Inquired) -> int | None:
    """The first later step at which a statistic that both sides moved stands still on one."""
    steps = min(len(inquired.port), len(inquired.reference))
    own, true = (moves[inquired.row : steps] for moves in _moving_statistics(inquired))
    rows = np.flatnonzero(((own != true) & own[0] & true[0]).any(axis=1))
    return inquired.row + int(rows[0]) if rows.size else None


def _moving_statistics(inquired: Inquired) -> Iterator[Array]:
    """For the port and the reference, with a row per step."""
    for seen in inquired.seen:
        yield (seen.given.length(seen.given.updates) > 0)[:, ~seen.is_parameter]


def _modes_in(run: Recording) -> set[bool]:
    """Whether each layer that a mode would change was in training."""
    operations = (value.operation for value in run.trace.values) if run.trace else ()
    settings = map(settings_of, filter(_has_a_mode, operations))
    return {own["training"] for own in settings if "training" in own}


def _has_a_mode(operation: Operation) -> bool:
    settings = settings_of(operation)
    drops_nothing = settings.get("p", settings.get("rate")) == 0
    is_such_a_layer = HAS_A_MODE.search(operation.name) or settings.get("dropout_p")
    return bool(is_such_a_layer) and not drops_nothing


def _diagnosis(inquired: Inquired, is_the_ports: bool) -> Diagnosis:
    said = "is in training mode", "is in evaluation mode"
    detail = both_sides(*(said if is_the_ports else reversed(said)))
    return against_reference("eval-mode", f"at step {inquired.step}, {detail}")

"""The first place in the data or the forward pass from which two sides never agree again."""

from dataclasses import replace

from lockstep.checking.locating.data import has_other_rows, has_own_padding, in_the_inputs, is_batch
from lockstep.checking.locating.front import Front, shared_inputs
from lockstep.checking.locating.idle import idle_before
from lockstep.checking.locating.operations import in_the_operation
from lockstep.checking.locating.order import in_the_loop, in_the_order
from lockstep.checking.locating.parting import Parting
from lockstep.checking.locating.twins import Side
from lockstep.checking.locating.wiring import in_the_wiring

MOST_SOURCES = 32  # on each side, to be tried in pairs


def find_forward(port: Front, reference: Front, rows: int) -> Parting | None:
    """`rows` are those of a batch."""
    if not (port.sources or reference.sources) or port.has_a_hole or reference.has_a_hole:
        return None
    own, true = _matching_sources(port, reference)
    found = in_the_order(port, own, reference, true) or in_the_inputs(port, own, reference, true)
    if found is None:
        is_unknown = has_own_padding(port.side, own, true)  # no tensor has a twin then
        return None if is_unknown else _at_equal_data(port, own, reference, true)
    if _is_in_the_batch(port.side, found, rows):
        return replace(found, fault_in="data")
    if found.inputs and port.side.gap(found.inputs[0]) <= port.tolerance:
        return Parting("forward pass", "operation", own, true)  # it is given right data by mistake
    return found


def _is_in_the_batch(side: Side, found: Parting, rows: int) -> bool:
    """The origin of data may be on the way to it, as a comparison is to a mask."""
    places = zip((side, side.other), (found.port, found.reference), strict=True)
    if all(place is None or is_batch(own, place, rows) for own, place in places):
        return True
    if found.port is None or not found.inputs:
        return False
    own, true = found.inputs
    if not is_batch(side.other, true, rows):  # it may be an epoch's last, which the port drops
        return is_batch(side, own, rows) and has_other_rows(side, own, true)
    is_fed = side.other.values[true].is_from_outside
    rows_differ = any(has_other_rows(side, at, true) for at in (found.port, own))
    return rows_differ or (is_fed and is_batch(side, own, rows))


def _at_equal_data(port: Front, own: int, reference: Front, true: int) -> Parting:
    if (idle := idle_before(port, own, true)) is not None:
        return in_the_wiring(port, idle, true) or Parting("forward pass", "operation", idle, true)
    if (idle := idle_before(reference, true, own)) is not None:
        return in_the_wiring(port, own, idle) or Parting("forward pass", "operation", own, idle)
    found = in_the_wiring(port, own, true) or in_the_loop(port, own, true)
    return found or in_the_operation(port, own, reference, true)


def _matching_sources(port: Front, reference: Front) -> tuple[int, int]:
    """Another source may be only a step on the way, which one side takes earlier than the other."""
    own, true = (front.sources[:MOST_SOURCES] or [front.results[-1]] for front in (port, reference))
    for place in own:
        shared = [len(list(shared_inputs(port, place, other))) for other in true]
        if any(shared):
            return place, true[shared.index(max(shared))]
    return own[0], true[0]

"""The first place in the data or the forward pass from which two sides never agree again."""

from dataclasses import replace

from lockstep.checking.locating.data import in_the_inputs, is_batch
from lockstep.checking.locating.front import Front, shared_inputs
from lockstep.checking.locating.names import family
from lockstep.checking.locating.order import in_the_order
from lockstep.checking.locating.parting import Parting
from lockstep.checking.locating.twins import Side

MOST_SOURCES = 32  # on each side, to be tried in pairs


def find_forward(port: Front, reference: Front, rows: int) -> Parting | None:
    """`rows` are those of a batch."""
    if not (port.sources or reference.sources) or port.has_a_hole or reference.has_a_hole:
        return None
    own, true = _matching_sources(port, reference)
    found = in_the_order(port, own, reference, true) or in_the_inputs(port, own, reference, true)
    if found is None:
        return _in_the_operation(port, own, reference, true)
    places = zip((port.side, reference.side), (found.port, found.reference), strict=True)
    is_data = all(place is None or is_batch(side, place, rows) for side, place in places)
    return replace(found, fault_in="data") if is_data else found


def _matching_sources(port: Front, reference: Front) -> tuple[int, int]:
    """Another source may be only a step on the way, which one side takes earlier than the other."""
    own, true = (front.sources[:MOST_SOURCES] or [front.results[-1]] for front in (port, reference))
    for place in own:
        shared = [len(list(shared_inputs(port, place, other))) for other in true]
        if any(shared):
            return place, true[shared.index(max(shared))]
    return own[0], true[0]


def _in_the_operation(port: Front, own: int, reference: Front, true: int) -> Parting:
    shared = [pair for pair in shared_inputs(port, own, true) if port.side.is_activation(pair[0])]
    port_skips = _comes_next(reference.side, true, _kind(port.side, own))
    reference_skips = _comes_next(port.side, own, _kind(reference.side, true))
    if shared and port_skips != reference_skips:
        last, true_last = max(shared)
        if port_skips and _is_written_beside(port.side, own, port.side.original(last)):
            return Parting("forward pass", "port skips", own, true)
        if port_skips:
            return Parting("forward pass", "port lacks", port.side.original(last), true)
        return Parting("forward pass", "reference lacks", own, reference.side.original(true_last))
    own = _past_padding(port.side, own, family(reference.side.values[true].operation))
    return Parting("forward pass", "operation", own, true)


def _is_written_beside(side: Side, place: int, earlier: int) -> bool:
    """Whether this is a function that the user calls in the block where that value was made.

    What is missing between the two would then be written within this call, as in `relu(y + x)`.
    """
    own, before = side.values[place].operation, side.values[earlier].operation
    return not own.layer and bool(own.module) and (before.module or "").startswith(own.module or "")


def _past_padding(side: Side, place: int, others_kind: str) -> int:
    """Padding is not to blame if what follows it is another operation than the other side's."""
    while _kind(side, place) != others_kind and "pad" in family(side.values[place].operation):
        if not side.users[place] or "pad" in others_kind:
            break
        place = side.users[place][0]
    return place


def _kind(side: Side, place: int) -> str:
    """Padding is part of the convolution that follows it, on the other side."""
    kind = family(side.values[place].operation)
    return _kind(side, side.users[place][0]) if "pad" in kind and side.users[place] else kind


def _comes_next(side: Side, place: int, kind: str) -> bool:
    """Whether an operation of this kind takes the result of this one, which is of another kind."""
    operation, waiting = side.values[place].operation, list(side.users[place])
    seen = set(waiting)
    while waiting and kind != family(operation):
        own = side.values[user := waiting.pop()].operation
        if family(own) == kind:
            return True
        if own.is_same_call(operation) or side.only_rearranges(user):
            waiting += set(side.users[user]) - seen
            seen.update(side.users[user])
    return False

"""A parting at equal inputs: one side's operation is another, or is missing."""

import re
from itertools import takewhile

from lockstep.checking.locating.front import Front, shared_inputs
from lockstep.checking.locating.names import contradict, family, settings_of
from lockstep.checking.locating.parting import Parting
from lockstep.checking.locating.twins import Side
from lockstep.recording.traces import INPUT


def in_the_operation(port: Front, own: int, reference: Front, true: int) -> Parting:
    side, other = port.side, reference.side
    shared = [pair for pair in shared_inputs(port, own, true) if side.role(pair[0]) == "activation"]
    in_reference = _next_of_kind(other, true, _kind(side, own))
    in_port = _next_of_kind(side, own, _kind(other, true))
    if shared and in_port is not None and in_reference is None:
        extra = _repeated_before(side, own, max(shared)[0])
        return Parting("forward pass", "reference lacks", extra, other.original(max(shared)[1]))
    if shared and in_port is None and in_reference is not None:
        return _lacking(side, side.original(max(shared)[0]), own, true, in_reference)
    if (later := _takes_its_parameter_later(port, own, true)) is not None:
        given = (at for at in side.values[own].inputs if side.role(at) == "activation")
        last = side.original(max(given))
        return _lacking(side, last, own, true, later)
    own = _past_padding(side, own, family(other.values[true].operation))
    operation = side.values[own].operation
    is_the_call = _is_run_again(side, own) or _is_given_other_data(port, own, true)
    is_the_call |= _takes_data(other, true) and not _takes_data(side, own)
    if is_the_call and not contradict(*map(settings_of, (operation, other.values[true].operation))):
        return Parting("forward pass", "operation", own, true, line=operation.line)
    return Parting("forward pass", "operation", own, true)


def _repeated_before(side: Side, own: int, given: int) -> int:
    """Of two like layers in a row, the one too many is the one that runs more often."""
    is_alike = _kind(side, given) == _kind(side, own)
    calls = [len(side.sites[side.values[at].site]) for at in (given, own)]
    return given if is_alike and calls[0] > calls[1] else own


def _is_run_again(side: Side, place: int) -> bool:
    """Whether a library's layer is given what it has already worked on, from another line."""
    own = side.values[place].operation
    earlier = (side.values[at].operation for at in side.with_ancestors([place]))
    return bool(own.layer and own.module) and any(
        other.module == own.module and other.line != own.line for other in earlier
    )


def _is_given_other_data(port: Front, own: int, true: int) -> bool:
    """Such as a mask or positions that the user's code has made, and the reference's has not."""
    side, wanted = port.side, port.side.other.inputs_of_call(true)
    given = port.data(side.inputs_of_call(own))
    others = [at for at in given if wanted.isdisjoint(side.twins_of(at, port.tolerance))]
    makers = (side.values[at].operation for at in side.with_ancestors(others))
    return any(not maker.layer and maker.name != INPUT for maker in makers)


def _takes_data(side: Side, place: int) -> bool:
    """Whether this value's layer uses data that no layer has made by itself, such as a mask."""
    module = side.values[place].operation.module
    in_layer = (value for value in side.values if module and value.operation.module == module)
    data = (at for value in in_layer for at in value.inputs if not side.values[at].is_learned)
    origins = (side.values[at] for at in side.with_ancestors(data))
    given = (own for own in origins if own.is_from_outside or not own.operation.layer)
    return any(own.fingerprint.size > 1 for own in given)


def _takes_its_parameter_later(port: Front, own: int, true: int) -> int | None:
    """The reference's twin of the port's layer, if another of its layers comes before that."""
    side, other = port.side, port.side.other
    given = [side.original(place) for place in side.values[own].inputs]
    parameters = [at for at in given if side.is_parameter(at)]
    twins = {twin for at in parameters for twin in side.twins_of(at, port.tolerance)}
    is_telling = all(side.alone[at].is_telling for at in parameters)
    if not (is_telling and any(map(side.is_activation, given))) or _is_padding(other, true):
        return None
    users = (at for at in other.with_descendants([true]) if twins & set(other.values[at].inputs))
    later = min(users, default=true)
    modules = {other.values[at].operation.module or "" for at in (later, true)}
    return later if len(modules) > 1 else None


def _lacking(side: Side, last: int, own: int, missing: int, resumed: int) -> Parting:
    """What the port lacks lies between `last` and `own`. The reference shows which it goes with."""
    other = side.other
    before = max(filter(other.is_activation, other.inputs_of_call(missing)), default=missing)
    to_last, to_next = (_closeness(other, missing, at) for at in (other.original(before), resumed))
    if to_next > to_last or (to_next == to_last and _is_written_beside(side, own, last)):
        return Parting("forward pass", "port skips", own, missing)
    last = last if side.cut_from(last) is None else side.first_made(last)
    return Parting("forward pass", "port lacks", last, missing)


def _closeness(side: Side, one: int, other: int) -> tuple[int, int]:
    """How many of the outer layers two operations share, and how near their depths are."""
    paths = [re.findall("[^./]+", side.values[at].operation.module or "") for at in (one, other)]
    shared = takewhile(lambda names: names[0] == names[1], zip(*paths, strict=False))
    return len(list(shared)), -abs(len(paths[0]) - len(paths[1]))


def _is_written_beside(side: Side, place: int, earlier: int) -> bool:
    """Whether this is a function that the user calls in the block where that value was made.

    What is missing between the two would then be written within this call, as in `relu(y + x)`.
    """
    own, before = side.values[place].operation, side.values[earlier].operation
    block = own.module or ""
    return bool(block) and not own.layer and (before.module or "").startswith(block)


def _past_padding(side: Side, place: int, others_kind: str) -> int:
    """Padding is not to blame if what follows it is another operation than the other side's."""
    is_innocent = "pad" not in others_kind and _kind(side, place) != others_kind
    while is_innocent and _is_padding(side, place):
        place = side.users[place][0]
    return place


def _is_padding(side: Side, place: int) -> bool:
    return "pad" in family(side.values[place].operation) and bool(side.users[place])


def _kind(side: Side, place: int) -> str:
    """Padding is part of the convolution that follows it, on the other side."""
    if _is_padding(side, place):
        return _kind(side, side.users[place][0])
    return family(side.values[place].operation)


def _next_of_kind(side: Side, place: int, kind: str) -> int | None:
    """An operation of this kind that takes the result of this one, which is of another kind."""
    operation, waiting = side.values[place].operation, list(side.users[place])
    seen = set(waiting)
    while waiting and kind != family(operation):
        own = side.values[user := waiting.pop()].operation
        if family(own) == kind:
            return user
        if own.is_same_call(operation) or side.only_rearranges(user):
            waiting += set(side.users[user]) - seen
            seen.update(side.users[user])
    return None

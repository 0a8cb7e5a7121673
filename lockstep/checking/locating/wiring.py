"""A parting at an operation that may be right, but is given the wrong tensor."""

import linecache
from collections.abc import Iterator
from itertools import product

from lockstep.checking.locating.front import Front, shared_inputs
from lockstep.checking.locating.names import family
from lockstep.checking.locating.parting import How, Parting
from lockstep.checking.locating.twins import REARRANGED, Side
from lockstep.recording.fingerprints import distance
from lockstep.recording.traces import Line, Operation, Value
from lockstep.recording.tracing.variables import written_by


def in_the_wiring(port: Front, own: int, true: int) -> Parting | None:
    """The port has computed the right tensor too."""
    side, other, tolerance = port.side, port.side.other, port.tolerance
    given, wanted = activations_given(side, own), activations_given(other, true)
    shared = [at for at in given if _has_twin_among(side, at, wanted, tolerance)]
    if shared and (unused := _last_unused(port, true)) and other.users[unused[0]]:
        last, aside = unused
        return _parting(side, own, other.users[last][0], shared[0], aside)
    if swapped := next((at for at in shared if _has_changed_places(port, at, own, true)), None):
        return _parting(side, own, true, swapped, side.values[side.original(swapped)])
    kinds = {family(side.values[own].operation), family(other.values[true].operation)}
    shared_roles = {side.role(at) for at, _ in shared_inputs(port, own, true)}
    if not (len(kinds) == 1 or shared or "parameter" in shared_roles):
        return None
    wrong = [at for at in given if not _has_twin_among(side, at, wanted, tolerance)]
    lacking = [at for at in wanted if not _has_twin_among(other, at, given, tolerance)]
    for one, wanted_one in product(wrong, lacking):
        right = next(_versions_in_port(port, wanted_one, before=own), None)
        if right and side.has_telling_twin(one, tolerance):
            return _parting(side, own, true, one, right)
    return None


def activations_given(side: Side, place: int) -> list[int]:
    given = sorted(side.inputs_of_call(place))
    return [at for at in given if side.role(at) == "activation"]


def _parting(side: Side, own: int, true: int, given: int, right: Value) -> Parting:
    wrong, user = side.values[side.first_made(given)], side.values[own].operation
    how: How = "wiring"
    line = _where_paths_part(user, right.operation)
    takers = (at for at, by in right.overwritten if distance(by, wrong.fingerprint) <= REARRANGED)
    if overwritten_at := next(takers, None):
        how, line = "overwritten", overwritten_at
    elif right in side.trace.asides and _is_thrown_away(right.operation.line):
        how, line = "unused", right.operation.line
    elif wrong.site == right.site:
        layer = wrong.operation.layer
        how, line = "piece", layer.made_at if layer else wrong.operation.line
    others = wrong.operation, right.operation
    return Parting("forward pass", how, own, true, line=line, others=others)


def _has_changed_places(port: Front, piece: int, own: int, true: int) -> bool:
    """Whether two pieces of one tensor, such as two gates, each go to the other's operation."""
    side, other = port.side, port.side.other
    kind, true_kind = family(side.values[own].operation), family(other.values[true].operation)
    if kind == true_kind or (whole := side.cut_from(piece)) is None:
        return False

    def goes_to(wanted: str, of: Side, place: int) -> bool:
        return any(family(of.values[user].operation) == wanted for user in of.users[place])

    others = (at for at in side.pieces(whole) if goes_to(true_kind, side, at))
    twins = (twin for at in others for twin in side.twins(side.alone[at], port.tolerance))
    return any(goes_to(kind, other, twin.members[0]) for twin in twins)


def _where_paths_part(user: Operation, maker: Operation) -> Line | None:
    """The user's line in the innermost function that had the right tensor at hand, if any had."""
    pairs = zip(user.callers, maker.callers, strict=False)
    return next((own for own, other in pairs if own != other), None)


def _is_thrown_away(line: Line | None) -> bool:
    return line is not None and not written_by(linecache.getline(line.file, line.number))


def _has_twin_among(side: Side, place: int, others: list[int], tolerance: float) -> bool:
    """By itself if it can be, since the pieces of one tensor are all twins together."""
    twins = {at for twin in side.twins(side.alone[place], tolerance) for at in twin.members}
    return not (twins or side.twins_of(place, tolerance)).isdisjoint(others)


def _last_unused(port: Front, true: int) -> tuple[int, Value] | None:
    """How far the port goes the reference's way from here, in results that lead to no loss."""
    other, found = port.side.other, None
    for place in sorted(filter(other.ends_its_call, other.with_descendants([true]))):
        if not (aside := port.side.aside_like(other.wholes(place), port.tolerance)):
            break
        found = place, aside
    return found


def _versions_in_port(port: Front, true: int, before: int) -> Iterator[Value]:
    side, other = port.side, port.side.other
    for whole in filter(lambda own: own.is_telling, other.wholes(true)):
        twins = (twin.members[0] for twin in other.twins(whole, port.tolerance))
        yield from (side.values[side.first_made(at)] for at in sorted(twins) if at < before)
    yield from filter(None, [side.aside_like(other.wholes(true), port.tolerance)])

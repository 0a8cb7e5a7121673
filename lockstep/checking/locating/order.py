"""Equal values in another order, as a wrong transpose, reshape or flatten leaves them."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import product
from operator import itemgetter

import numpy as np

from lockstep.checking.locating.front import Front, shared_inputs
from lockstep.checking.locating.parting import Parting
from lockstep.checking.locating.twins import Role, Side
from lockstep.recording.fingerprints import Fingerprint

IMAGE_AXES = 4  # of a batch

Twins = Iterable[tuple[Fingerprint, Fingerprint]]


def in_the_order(port: Front, own: int, reference: Front, true: int) -> Parting | None:
    """Two inputs that are both in another order, as an image and its weights, may be right."""
    side, shared = port.side, list(shared_inputs(port, own, true))
    for one, other in shared:
        if _is_cut_elsewhere(side, one, other, port.tolerance):
            return Parting(
                "forward pass", "order", _packing(side, one), _packing(side.other, other)
            )
    given = [(_as_given(side, a, own), _as_given(side.other, b, true)) for a, b in shared]
    for pairs in shared, given:
        wrong = [pair for pair in pairs if _is_misordered(side, *pair, port.tolerance)]
        if wrong and not (wrong[1:] and "parameter" in (side.role(at) for at, _ in wrong)):
            one, other = wrong[0]
            places = _first_misordered(port, one, own), _first_misordered(reference, other, true)
            in_the_layer = Parting("forward pass", "order", *places)
            return _in_the_batch(port, own, lambda data: data) or in_the_layer
    return _in_the_batch(port, own, _of_one_row)


def in_the_loop(port: Front, own: int, true: int) -> Parting | None:
    """Both sides' layers loop over a tensor's pieces, but in another number of turns."""
    side, other = port.side, port.side.other
    module = other.values[true].operation.module
    in_layer = (at for at, value in enumerate(other.values) if value.operation.module == module)
    turns = {_turns(other, at) for at in in_layer}
    piece = _looped_over(side, own) if max(turns) > 1 and _turns(side, own) not in turns else None
    if piece is None or side.gap(piece) > port.tolerance:
        return None
    return Parting("forward pass", "loop", _packing(side, piece), true)


def _turns(side: Side, place: int) -> int:
    return len(side.sites[side.values[place].site]) // len(side.trace.losses)


def _looped_over(side: Side, place: int) -> int | None:
    """The latest piece that this value is made of, if there is one for each turn of its loop."""
    earlier = sorted(side.with_ancestors([place]), reverse=True) if _turns(side, place) > 1 else []
    in_loop = (at for at in earlier if _turns(side, at) == _turns(side, place))
    return next((at for at in in_loop if side.cut_from(at) is not None), None)


def _in_the_batch(
    front: Front, source: int, compared: Callable[[Fingerprint], Fingerprint]
) -> Parting | None:
    """Tokens in another order keep their twins up to the first layer that minds their order."""
    side, tolerance = front.side, front.tolerance
    before = side.with_ancestors([source])
    for place in front.data(own for own in before if side.values[own].operation.module is None):
        data = side.values[place].fingerprint
        twins = side.twins(side.alone[place], tolerance)
        pairs = [(compared(data), compared(twin.fingerprint)) for twin in twins]
        made_of_it = side.with_descendants([place]) & before
        # One turn of a loop shows nothing, since its twin may be another turn.
        whole = (own for own in made_of_it if side.values[own].site not in side.together)
        orders = (_orders(side, own, tolerance) for own in whole if side.is_activation(own))
        if are_misordered(side, pairs, tolerance, "data") and True not in set().union(*orders):
            return Parting("forward pass", "order", place, twins[0].members[0])
    return None


def _of_one_row(own: Fingerprint) -> Fingerprint:
    """The order of a batch's rows changes no loss, unless its labels keep theirs."""
    return replace(own, order=np.append(np.nan, own.order[1:])[: len(own.order)])


def _orders(side: Side, place: int, tolerance: float) -> set[bool | None]:
    """Whether each of its twins is in the same order."""
    twins = ((a, b) for a in side.wholes(place) for b in side.twins(a, tolerance))
    role = side.role(place)
    return {_same_order(side, a.fingerprint, b.fingerprint, tolerance, role) for a, b in twins}


def are_misordered(side: Side, twins: Twins, tolerance: float, role: Role) -> bool:
    """Whether some of these pairs are in another order, and none is in the same."""
    return {_same_order(side, *pair, tolerance, role) for pair in twins} - {None} == {False}


def _as_given(side: Side, place: int, user: int) -> int:
    """A library's layer may reshape its input before it uses it."""
    value = side.values[place]
    if side.only_rearranges(place) and value.operation.is_same_call(side.values[user].operation):
        return _as_given(side, value.inputs[0], user)
    return place


def _is_misordered(side: Side, own: int, other: int, tolerance: float) -> bool:
    """`other` is its twin."""
    pairs = product(side.wholes(own), side.other.wholes(other))
    twins = ((a.fingerprint, b.fingerprint) for a, b in pairs if b in side.twins(a, tolerance))
    return are_misordered(side, twins, tolerance, side.role(own))


def _is_cut_elsewhere(side: Side, own: int, other: int, tolerance: float) -> bool:
    """Whether both are pieces of equal tensors, and as large, but hold other parts of them."""
    sizes = {side.values[own].fingerprint.size, side.other.values[other].fingerprint.size}
    cut = side.cut_from(own), side.other.cut_from(other)
    if cut[0] is None or cut[1] is None or len(sizes) > 1:
        return False
    return cut[1] in side.twins_of(cut[0], tolerance) and not side.twins(side.alone[own], tolerance)


def _packing(side: Side, piece: int) -> int:
    """The first of the operations that arrange a tensor and cut this piece from it."""
    place = side.original(piece)
    while side.values[place].inputs and side.only_rearranges(side.values[place].inputs[0]):
        place = side.values[place].inputs[0]
    return place


def _first_misordered(front: Front, place: int, user: int) -> int:
    """Back from a misordered value to the operation that made it so, or to a parameter's user."""
    side, tolerance = front.side, front.tolerance

    def has_no_twin_in_order(own: int) -> bool:
        return _orders(side, own, tolerance) - {None} == {False}

    while earlier := list(filter(has_no_twin_in_order, side.values[place].inputs)):
        place = earlier[0]
    return user if side.is_parameter(place) else place


def _same_order(
    side: Side, one: Fingerprint, other: Fingerprint, tolerance: float, role: Role
) -> bool | None:
    """None if their shapes are too unlike to tell. Another framework may swap their axes."""
    own, true = ([a for a in zip(f.shape, f.order, strict=True) if a[0] > 1] for f in (one, other))
    if sorted(length for length, _ in own) != sorted(length for length, _ in true):
        return None

    def is_same(axis: tuple[int, float], twin: tuple[int, float]) -> bool:
        apart = abs(axis[1] - twin[1])
        return axis[0] == twin[0] and (np.isnan(apart) or apart <= tolerance * one.sums[0, 0])

    # Layouts differ in where the channels or the heads are, which is the second or the third axis.
    is_image_like = role != "parameter" and len(one.shape) >= IMAGE_AXES
    shows_layout = is_image_like and one.shape[1] != one.shape[2]
    has_one_layout = shows_layout or side.trace.framework == side.other.trace.framework
    if one.shape == other.shape and has_one_layout:
        return all(map(is_same, own, true))
    if is_image_like and role == "data":  # in every layout, height comes before width
        return all(map(is_same, *(sorted(axes, key=itemgetter(0)) for axes in (own, true))))
    return all(any(is_same(axis, twin) for twin in true) for axis in own)

"""Equal values in another order, as a wrong transpose, reshape or flatten leaves them."""

from itertools import product

import numpy as np

from lockstep.checking.locating.front import Front, shared_inputs
from lockstep.checking.locating.parting import Parting
from lockstep.checking.locating.twins import Side
from lockstep.recording.fingerprints import Fingerprint


def in_the_order(port: Front, own: int, reference: Front, true: int) -> Parting | None:
    """Two inputs that are both in another order, as an image and its weights, may be right."""
    shared = shared_inputs(port, own, true)
    match [pair for pair in shared if _is_misordered(port.side, *pair, port.tolerance)]:
        case [(one, other)]:
            places = _first_misordered(port, one, own), _first_misordered(reference, other, true)
            return Parting("forward pass", "order", *places)
    return None


def _is_misordered(side: Side, own: int, other: int, tolerance: float) -> bool:
    """`other` is its twin."""
    pairs = product(side.wholes(own), side.other.wholes(other))
    twins = [(one, twin) for one, twin in pairs if twin in side.twins(one, tolerance)]
    found = {_same_order(side, a.fingerprint, b.fingerprint, tolerance) for a, b in twins}
    return False in found and True not in found


def _first_misordered(front: Front, place: int, user: int) -> int:
    """Back from a misordered value to the operation that made it so, or to a parameter's user."""
    side, tolerance = front.side, front.tolerance

    def has_no_twin_in_order(own: int) -> bool:
        found = {
            _same_order(side, whole.fingerprint, twin.fingerprint, tolerance)
            for whole in side.wholes(own)
            for twin in side.twins(whole, tolerance)
        }
        return False in found and True not in found

    while earlier := list(filter(has_no_twin_in_order, side.values[place].inputs)):
        place = earlier[0]
    return user if side.values[place].is_learned and not side.is_activation(place) else place


def _same_order(side: Side, one: Fingerprint, other: Fingerprint, tolerance: float) -> bool | None:
    """None if their shapes are too unlike to tell. Another framework may swap their axes."""
    own, true = ([a for a in zip(f.shape, f.order, strict=True) if a[0] > 1] for f in (one, other))
    if sorted(length for length, _ in own) != sorted(length for length, _ in true):
        return None

    def is_same(axis: tuple[int, float], twin: tuple[int, float]) -> bool:
        apart = abs(axis[1] - twin[1])
        return axis[0] == twin[0] and (np.isnan(apart) or apart <= tolerance * one.sums[0, 0])

    if one.shape == other.shape and side.trace.framework == side.other.trace.framework:
        return all(map(is_same, own, true))
    return all(any(is_same(axis, twin) for twin in true) for axis in own)

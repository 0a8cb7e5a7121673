"""An operation that is wrong, though its result has a twin: it only repeats an earlier value.

So the sides seem to part one operation later.
"""

from collections.abc import Iterator

from lockstep.checking.locating.front import Front
from lockstep.checking.locating.names import family
from lockstep.checking.locating.twins import REARRANGED, Side
from lockstep.checking.locating.wiring import activations_given
from lockstep.recording.fingerprints import distance


def idle_before(front: Front, own: int, other: int) -> int | None:
    """The one that stands where the other side has `other`, though `own` is the first to part."""
    side, operation = front.side, front.side.other.values[other].operation
    if family(side.values[own].operation) == family(operation):
        return None
    wanted = set(activations_given(side.other, other))
    for place in (at for given in activations_given(side, own) for at in _repeats(side, given)):
        kind, given = family(side.values[place].operation), activations_given(side, place)
        shared = wanted & {twin for at in given for twin in side.twins_of(at, front.tolerance)}
        ignores_an_input = len(given) > 1 and len(wanted) > 1 and shared == wanted
        if kind == family(operation) or (kind == "identity" and shared) or ignores_an_input:
            return place
    return None


def _repeats(side: Side, place: int) -> Iterator[int]:
    """Back through the copies of a value, to the value itself if another call gave it before."""
    original = side.original(place)
    while place != original:
        yield place
        place = next(at for at in side.values[place].inputs if side.original(at) == original)
    value = side.values[place]
    earlier = (v for v in side.values[:place] if not v.operation.is_same_call(value.operation))
    if any(distance(value.fingerprint, own.fingerprint) <= REARRANGED for own in earlier):
        yield place

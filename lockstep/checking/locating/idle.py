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
    wanted = activations_given(side.other, other)

    def takes(place: int) -> set[int]:
        given = activations_given(side, place)
        return {at for one in given for at in side.twins_of(one, front.tolerance)} & set(wanted)

    for place in (at for given in activations_given(side, own) for at in _repeats(side, given)):
        kind = family(side.values[place].operation)
        stands_in = kind == "identity" and takes(place)
        ignores_one = len(activations_given(side, place)) > 1 and 1 < len(wanted) == len(
            takes(place)
        )
        if kind == family(operation) or stands_in or ignores_one:
            return place
    return None


def _repeats(side: Side, place: int) -> Iterator[int]:
    """Back through the copies of a value, to the value itself if that was computed before."""
    while side.only_rearranges(place):
        yield place
        place = next(
            at for at in side.values[place].inputs if side.original(at) == side.original(place)
        )
    value = side.values[place]
    earlier = (
        own for own in side.values[:place] if not own.operation.is_same_call(value.operation)
    )
    if any(distance(value.fingerprint, own.fingerprint) <= REARRANGED for own in earlier):
        yield place

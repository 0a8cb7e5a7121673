"""The line of NumPy code at which data, that reaches the frameworks unequal, went another way."""

import math

from lockstep.checking.locating.order import are_misordered
from lockstep.checking.locating.twins import Side
from lockstep.recording.fingerprints import Fingerprint, distance
from lockstep.recording.traces import Operation, Value

SAME_ARRAY = 1e-6  # NumPy is not widened, so its arrays may be rounded to float32


def prepared_at(side: Side, data: Fingerprint) -> Operation | None:
    """The first array with rows like the data's, of which the other side has another version."""
    alone = (v for v in _data_of(side.other) if _is_like(v, data) and not _twins(v, side))
    sizes = {data.size, *(value.fingerprint.size for value in alone)}
    for array in (own for own in side.trace.arrays if _is_like(own, data)):
        if array.fingerprint.size in sizes and not _twins(array, side.other):
            return array.operation
    return _changed_before_it_was_cut(side, data)


def _changed_before_it_was_cut(side: Side, data: Fingerprint) -> Operation | None:
    """The first other version of an array that both sides had, such as a text with its labels."""
    shared = []
    for array in (own for own in side.trace.arrays if own.fingerprint.is_whole == data.is_whole):
        if _twins(array, side.other):
            shared.append(array.fingerprint.shape)
        elif array.fingerprint.shape in shared:
            return array.operation
    return None


def reordered_at(side: Side, data: Fingerprint) -> Operation | None:
    """The first array of the data's kind that the other side has in another order."""
    for array in (own for own in side.trace.arrays if own.fingerprint.is_whole == data.is_whole):
        twins = ((array.fingerprint, twin) for twin in _twins(array, side.other))
        if are_misordered(side, twins, SAME_ARRAY, "data"):
            return array.operation
    return None


def _is_like(value: Value, data: Fingerprint) -> bool:
    own = value.fingerprint
    rows = (math.prod(fingerprint.shape[1:]) for fingerprint in (own, data))
    return len(set(rows)) == 1 and own.is_whole == data.is_whole


def _data_of(side: Side) -> list[Value]:
    return [*side.trace.arrays, *(value for value in side.values if not value.is_learned)]


def _twins(value: Value, side: Side) -> list[Fingerprint]:
    others = (own.fingerprint for own in _data_of(side))
    return [own for own in others if distance(value.fingerprint, own) <= SAME_ARRAY]

"""The line of NumPy code at which data, that reaches the frameworks unequal, went another way."""

import math

from lockstep.checking.locating.twins import Side
from lockstep.recording.fingerprints import Fingerprint, distance
from lockstep.recording.traces import Operation, Value

SAME_ARRAY = 1e-6  # NumPy is not widened, so its arrays may be rounded to float32


def prepared_at(side: Side, data: Fingerprint) -> Operation | None:
    """The first array with rows like the data's, of which the other side has another version."""
    others = [*side.other.trace.arrays, *(v for v in side.other.values if not v.is_learned)]
    alone = [v for v in others if _is_like(v, data) and not _has_twin(v, side)]
    for array in (own for own in side.trace.arrays if _is_like(own, data)):
        has_a_version = any(own.fingerprint.size == array.fingerprint.size for own in alone)
        if has_a_version and not _has_twin(array, side.other):
            return array.operation
    return None


def _is_like(value: Value, data: Fingerprint) -> bool:
    own = value.fingerprint
    rows = (math.prod(fingerprint.shape[1:]) for fingerprint in (own, data))
    return len(set(rows)) == 1 and own.is_whole == data.is_whole


def _has_twin(value: Value, side: Side) -> bool:
    candidates = *side.trace.arrays, *side.values
    return any(distance(value.fingerprint, own.fingerprint) <= SAME_ARRAY for own in candidates)

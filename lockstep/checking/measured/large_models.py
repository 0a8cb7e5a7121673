"""Sparing the slow runs of a large model, once a port is plainly wrong.

Nothing here can lead to a match: if the short way finds no fault, the whole way is taken.
"""

from dataclasses import replace

import numpy as np

from lockstep.checking.comparison import rows_before
from lockstep.checking.measured import lengths
from lockstep.checking.measured.budget import ROUNDING_MARGIN
from lockstep.checking.measured.floor import floor_of
from lockstep.checking.measured.measurement import Measurement
from lockstep.checking.measured.reference import Reference
from lockstep.recording.formats import Format
from lockstep.recording.samples import STEPS_BEYOND
from lockstep.recording.values import Recording
from lockstep.storage.recordings import Stored

LEAST_VALUES = 10_000_000  # from here on a widened step takes a good part of a second on a CPU


def is_costly(reference: Reference) -> bool:
    """A recording has had all its runs."""
    size = sum(tensor.size for tensor in reference.plain.tensors)
    return size >= LEAST_VALUES and not isinstance(reference.subject, Stored)


def steps_to_try_first(reference: Reference, port: Recording, format: Format) -> int | None:
    """To a little beyond where the runs as written part, if that spares at least half."""
    if not is_costly(reference):
        return None
    measurement = replace(Measurement.along(reference, None, len(port)), format=format)
    most = ROUNDING_MARGIN * floor_of(measurement).step
    is_off = lengths.apart(measurement.base, port, steps=len(most)).step > most
    learning = measurement.is_parameter & measurement.moves.whole.any(axis=0)
    most_are_off = 2 * np.sum(is_off & learning, axis=1) > learning.sum()
    steps = rows_before(most_are_off) + 1 + STEPS_BEYOND
    return steps if 2 * steps <= len(most) else None

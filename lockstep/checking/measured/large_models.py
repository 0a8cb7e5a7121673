"""Sparing the slow runs of a large model, once the runs as written show a port plainly wrong.

Nothing here can lead to a match: if the short way finds no fault, the whole way is taken.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from lockstep.checking.comparison import rows_before
from lockstep.checking.measured import lengths
from lockstep.checking.measured.budget import ROUNDING_MARGIN
from lockstep.checking.measured.examination import Examination
from lockstep.checking.measured.floor import floor_of
from lockstep.checking.measured.inquiry import TENSORS_WHOLE, is_traced_as_it_runs
from lockstep.checking.measured.measurement import Measurement
from lockstep.checking.measured.reference import Reference
from lockstep.checking.measured.widening import NotWidenedError
from lockstep.recording.formats import Format
from lockstep.recording.samples import STEPS_BEYOND, Inquiry
from lockstep.recording.values import Recording
from lockstep_spec import Array

SUDDEN = 10
"""A fault makes the distance between two runs grow so much in one step. Rounding seldom does."""

Widened = Callable[[Recording, Reference, Inquiry | None], Examination]
"""Takes the port's run and the reference as they are written, and examines both in float64."""


def mismatch_by_a_short_way(
    widened: Widened, port: Recording, reference: Reference, format: Format, may_trace: bool
) -> Examination | None:
    """The widened runs end a little beyond where the runs as written part."""
    if not reference.is_costly:
        return None
    measurement = replace(Measurement.along(reference, None, len(port)), format=format)
    learning = measurement.is_parameter & measurement.moves.whole.any(axis=0)
    if not learning.any():
        return None
    shares = _shares_of_rounding(measurement, port)
    medians = np.quantile(shares[:, learning], 0.5, axis=1, method="lower")
    row = rows_before(medians > 1)
    steps = min(row + 1 + STEPS_BEYOND, len(shares))

    def mismatch(inquiry: Inquiry | None) -> Examination | None:
        brief = widened(port.stopped_after(steps), reference.stopped_after(steps), inquiry)
        where = brief.finding.first_divergence
        return brief if where and where.step <= row + 1 else None

    is_sudden = 0 < row < len(shares) and medians[row] > SUDDEN * medians[row - 1]
    if is_sudden and may_trace:
        # To trace a late step afterwards, both sides would have to come all that way again.
        inquiry = Inquiry(row + 1, _newly_off(reference, shares, row))
        with suppress(NotWidenedError):  # some code cannot be traced
            traced = mismatch(inquiry)
            if traced and all(map(is_traced_as_it_runs, (traced.port, traced.base))):
                return replace(traced, inquiry=inquiry)
    return mismatch(None) if 2 * steps <= len(shares) else None


def _shares_of_rounding(measurement: Measurement, port: Recording) -> Array:
    """How far off each step of each quantity is, over the most that rounding explains."""
    most = ROUNDING_MARGIN * floor_of(measurement).step
    with np.errstate(all="ignore"):
        return np.nan_to_num(lengths.apart(measurement.base, port, steps=len(most)).step / most)


def _newly_off(reference: Reference, shares: Array, row: int) -> list[str]:
    """The worst tensors at that step, of those that were right before it."""
    was_right = (shares[:row] <= 1).all(axis=0)
    worst_first = np.argsort(-(shares[row] * was_right)[1:])
    return [reference.plain.tensors[place].name for place in worst_first[:TENSORS_WHOLE]]

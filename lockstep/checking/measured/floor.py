"""The part of a measured budget that nudges cannot show: constants, casts and long sums."""

import numpy as np

from lockstep.checking.measured.lengths import Apart
from lockstep.checking.measured.measurement import Measurement
from lockstep.checking.power import RECENT_STEPS, recent_most
from lockstep.recording.formats import FLOAT32
from lockstep_spec import MOMENTUM, Array

OWN_ROUNDING = 4
"""Units of round-off on a tensor's own size, per step: a decay, the subtraction, two to spare."""
ONE_WAY_SHARE = 0.4
"""How much of that may fall the same way at every step, as the rounding of 1 − rate·decay does."""
LOSS_ROUNDING = 16
"""Units on a loss: a softmax, a logarithm and the arithmetic around them."""
CONSTANTS_ROUNDING = 512
"""Units on an update. In float32, 1 − 0.999 is off by 216 of them, and 1 − 0.999² by up to 500.

Widened code may still hold constants that were rounded to float32, so these are its units too.
"""
PER_SUM_ROUNDING = 32
"""A normalisation's sums shift all its outputs one way, which an update was seen to magnify 12×."""


def own_rounding(measurement: Measurement) -> Array:
    """What storing a tensor can cost at each step. A running statistic also holds a long sum."""
    reference = measurement.reference
    is_buffer = np.array([False, *(tensor.kind == "buffer" for tensor in reference.plain.tensors)])
    sums = is_buffer * reference.sum_rounding * measurement.units
    units = OWN_ROUNDING * measurement.storage_units + sums
    flushed = measurement.format.tiny * (units > 0)
    return units * np.maximum(measurement.sizes, measurement.moves.whole) + flushed


def floor_of(measurement: Measurement) -> Apart:
    reference, own, units = measurement.reference, own_rounding(measurement), measurement.units
    rows, sums = reference.batch_rows, reference.sum_rounding
    with np.errstate(all="ignore"):
        moves = recent_most(measurement.moves.whole, RECENT_STEPS)
        constants = CONSTANTS_ROUNDING * np.maximum(units, FLOAT32.unit * reference.is_widened)
        updates = np.maximum(constants, max(rows, PER_SUM_ROUNDING * sums) * units) * moves
        updates[:, units == 0] = 0
        step = own + updates
        total = np.hypot.accumulate(own) + np.cumsum(ONE_WAY_SHARE * own + updates, axis=0)
    tables = step, total, (1 + MOMENTUM) * step
    # A loss is accurate in absolute terms, so it stays as coarse as it has ever been.
    largest_loss = np.maximum.accumulate(measurement.sizes[:, 0])
    for table in tables:
        table[:, 0] = own[:, 0] + (LOSS_ROUNDING + rows / 2 + sums) * units[0] * largest_loss
    return Apart(*tables)

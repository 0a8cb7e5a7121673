"""The part of a measured budget that nudges cannot show: constants, casts and long sums."""

import numpy as np

from lockstep.checking.measured.lengths import Apart
from lockstep.checking.measured.measurement import Measurement
from lockstep.checking.power import RECENT_STEPS, recent_most
from lockstep_spec import MOMENTUM

OWN_ROUNDING = 4
"""Units of round-off on a tensor's own size, per step: a decay, the subtraction, two to spare."""
OWN_BIAS = 1.5
"""How many of those may fall the same way at every step, as the rounding of 1 − rate·decay does."""
LOSS_ROUNDING = 16
"""Units on a loss: a softmax, a logarithm and the arithmetic around them."""
CONSTANTS_ROUNDING = 512
"""Units on an update. In float32, 1 − 0.999 is off by 216 of them, and 1 − 0.999² by up to 500."""


def floor_of(measurement: Measurement) -> Apart:
    sizes, moves, rows = (
        measurement.sizes,
        measurement.moves.whole,
        measurement.reference.batch_rows,
    )
    with np.errstate(all="ignore"):
        own = np.maximum(sizes, moves)
        updates = max(CONSTANTS_ROUNDING, rows) * recent_most(moves, RECENT_STEPS)
        step = OWN_ROUNDING * own + updates
        total = OWN_ROUNDING * np.hypot.accumulate(own) + np.cumsum(
            OWN_BIAS * own + updates, axis=0
        )
        # A loss is accurate in absolute terms, so it stays as coarse as it has ever been.
        step[:, 0] = total[:, 0] = (LOSS_ROUNDING + rows / 2) * np.maximum.accumulate(sizes[:, 0])
    tables = step, total, (1 + MOMENTUM) * step
    return Apart(*(measurement.units * table + measurement.format.tiny for table in tables))

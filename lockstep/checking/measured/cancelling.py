"""Tensors whose gradient is zero but for rounding, such as a bias before a normalisation.

How large that rounding is depends on the framework, and Adam turns it into whole steps. The proof
is a shake: a nudge that is large enough to redraw every rounding, which no real gradient notices.
"""

from dataclasses import dataclass

import numpy as np

from lockstep.checking.measured.floor import OWN_ROUNDING
from lockstep.checking.measured.measurement import Measurement
from lockstep_spec import Array

SHAKEN_STEPS = 16
"""The proof must hold for these first steps too, since chaos later makes any tensor look so."""
ONLY_ROUNDING = 1.25
"""A shake's jump over the update. It is √6 for pure rounding, and 1.25 where half is signal."""
PARTLY_ROUNDING = 0.25
"""The same where equal terms round one way, which no shake redraws.

Twice such a jump is half of the update, so no fault in that update could have been seen.
"""
TERMS_ROUNDING = 16384
"""Units of round-off on an ordinary update: what a sum over a batch of images was seen to keep."""
MOST_OWN_ROUNDING = 1024
"""Units on the tensor's own size, which that may not exceed whatever the other tensors do."""
LONGEST_WANDER = 100
"""Times the longest update of any parameter. No optimizer makes more of rounding than that."""


@dataclass(frozen=True)
class Cancelling:
    only_rounding: Array
    """For each column: whether its updates, but for a decay, are shown to hold nothing else."""
    allowance: Array
    """Per step: for those, and for any whose size hides the reference's rounding, not a port's."""
    still_budget: Array
    """The latter stays still within this: the most allowance, and as much for its spread."""


def find_cancelling(measurement: Measurement) -> Cancelling:
    steps = len(measurement.sizes)
    is_parameter, net = measurement.is_parameter, measurement.moves.net_of_decay
    own = measurement.storage_units * measurement.sizes

    def shaken(steps: int) -> tuple[Array, Array]:
        """Whether each tensor's updates may be rounding alone, and whether they plainly are."""
        bits = int((2 * measurement.format.unit) ** -0.5)  # half of a number's digits
        jumps = measurement.response(bits, direction=0, steps=steps).jump.step
        jump, path, hidden = (t[:steps].sum(axis=0) for t in (jumps, net, OWN_ROUNDING * own))
        may_be_wholly = jump + hidden >= ONLY_ROUNDING * path
        is_partly = jump - hidden > PARTLY_ROUNDING * path
        possibly = is_parameter & np.isfinite(jump) & (may_be_wholly | is_partly)
        return possibly, possibly & (jump - hidden > ONLY_ROUNDING * path)

    possibly, plainly = shaken(min(steps, SHAKEN_STEPS))
    if plainly.any() and steps > SHAKEN_STEPS:
        plainly &= shaken(steps)[1]

    roots, per_element = measurement.roots_of_sizes, measurement.recent_moves_per_element
    learning = is_parameter & ~possibly
    updates = per_element[:, learning] if learning.any() else np.zeros((steps, 1))
    ordinary = measurement.ordinary_update(learning)
    allowance = np.minimum(TERMS_ROUNDING * measurement.units * ordinary, MOST_OWN_ROUNDING * own)
    unseen = possibly & (net <= allowance + OWN_ROUNDING * own)
    longest = np.maximum.accumulate(np.maximum(per_element, updates.max(axis=1, keepdims=True)))
    return Cancelling(
        only_rounding=plainly,
        allowance=np.where(plainly, LONGEST_WANDER * longest * roots, unseen * allowance),
        still_budget=unseen * 2 * MOST_OWN_ROUNDING * own,
    )

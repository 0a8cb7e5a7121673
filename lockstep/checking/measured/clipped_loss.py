"""A loss that is off by a factor, which clipping hides from the updates.

A script's loss may be off by a factor that its loop applies elsewhere. But then its gradient has
the right size by the time that it is clipped.
"""

from dataclasses import replace

import numpy as np

from lockstep.checking.comparison import Comparison
from lockstep.checking.judge import wrong_forward_pass
from lockstep.checking.measured.optimizers.rules import CLIP_SETTINGS
from lockstep.recording.formats import FLOAT32
from lockstep.recording.values import LOOPS_LIMIT, LOOPS_NORM, Recording, Settings
from lockstep.results import Finding
from lockstep_spec import Array

LEAST_FACTOR = 1e-3  # its distance from 1: far more than float32 does to a gradient's length
SAME_FACTOR = 0.01  # of that distance


def hidden_by_clipping(comparison: Comparison, base: Recording, finding: Finding) -> Finding | None:
    """A mismatch, at the first of the steps that `finding` has passed which has such a loss."""
    port = comparison.port
    is_shown = base.shows_loss and port.shows_loss and comparison.format.bits >= FLOAT32.bits
    if comparison.judges_loss or not is_shown or base.gradients is None or port.gradients is None:
        return None
    for row in range(finding.agree_through_step):
        gradients = port.gradients[row], base.gradients[row]
        in_both = np.isfinite(gradients).all(axis=0)
        own, true = (
            _times_the_limit(gradient[in_both], run.optimizers[row])
            for gradient, run in zip(gradients, (port, base), strict=True)
        )
        with np.errstate(all="ignore"):
            factor = port.losses[row] / base.losses[row]
            is_in_gradient = abs(own / true - factor) < SAME_FACTOR * abs(factor - 1)
        if max(own, true) > 1 and abs(factor - 1) > LEAST_FACTOR and is_in_gradient:
            message = (
                f"The port's loss is {factor:.6g} times the reference's, and so is its gradient. "
                "Clipping hides that from the updates, but only as long as it acts at every step."
            )
            return replace(wrong_forward_pass(row, message), judged_as=finding.judged_as)
    return None


def _times_the_limit(given: Array, groups: list[Settings]) -> np.floating:
    """A gradient's length before it was clipped by global norm. NaN if the side does not clip."""
    settings = {name: value for group in groups for name, value in group.items()}
    length = np.linalg.norm(given)
    if limit := settings.get(LOOPS_LIMIT):
        return length * max(1, settings.get(LOOPS_NORM, np.nan) / limit) / limit
    limits = (settings.get(name) for name, by in CLIP_SETTINGS.items() if by == "global norm")
    return length / next(filter(None, limits), np.nan)

"""A loss that is off by a factor, which clipping hides from the updates.

A script's loss may be off by a factor that its loop applies elsewhere. But then its gradient has
the right size by the time that it is clipped.
"""

from dataclasses import replace

import numpy as np

from lockstep.checking.comparison import Comparison
from lockstep.checking.judge import wrong_forward_pass
from lockstep.checking.measured.optimizers.rules import CLIP_SETTINGS
from lockstep.findings import Finding, Inconclusive
from lockstep.recording.formats import FLOAT32
from lockstep.recording.values import LOOPS_LIMIT, LOOPS_NORM, Recording, Settings
from lockstep_spec import Array

LEAST_FACTOR = 1e-3  # its distance from 1: far more than float32 does to a gradient's length
SAME_FACTOR = 0.01  # of that distance
SAME_NORM = 1e-5  # two gradients that are as long as this, as a share, were clipped to it
IN_THE_GRADIENT = (
    "The port's loss is {:.6g} times the reference's, and so is its gradient. Clipping hides that "
    "from the updates, but only as long as it acts at every step."
)
MAY_BE_IN_THE_GRADIENT = (
    "The updates agree, but at step {} the port's loss is {:.6g} times the reference's. Clipping "
    "would hide such a factor in the gradient, and one side clips in a way that Lockstep cannot "
    "see. Raise both sides' limit for this check."
)


def hidden_by_clipping(comparison: Comparison, base: Recording, finding: Finding) -> Finding | None:
    """In place of `finding`, if it has passed a step that has such a loss."""
    port, steps = comparison.port, finding.agree_through_step
    is_shown = base.shows_loss and port.shows_loss and comparison.format.bits >= FLOAT32.bits
    if comparison.judges_loss or not is_shown or base.gradients is None or port.gradients is None:
        return None
    with np.errstate(all="ignore"):
        factors = port.losses[:steps] / base.losses[:steps]
        own, true = _times_the_limit(port, base, steps), _times_the_limit(base, port, steps)
        is_in_gradient = np.abs(own / true - factors) < SAME_FACTOR * np.abs(factors - 1)
    differs = np.abs(factors - 1) > LEAST_FACTOR
    is_clipped = (own > 1) | (true > 1) | _is_at_a_ceiling(port, steps)
    if (is_hidden := differs & is_clipped & is_in_gradient).any():
        row = int(np.argmax(is_hidden))
        wrong = wrong_forward_pass(row, IN_THE_GRADIENT.format(factors[row]))
        return replace(wrong, judged_as=finding.judged_as)
    could_be_hidden = is_clipped & np.isnan(own + true)
    if finding.verdict == "match" and differs.any() and could_be_hidden[differs].all():
        row = int(np.argmax(differs))
        message = MAY_BE_IN_THE_GRADIENT.format(row + 1, factors[row])
        return Finding(Inconclusive(), message, row, judged_as=finding.judged_as)
    return None


def _is_at_a_ceiling(run: Recording, steps: int) -> Array:
    """Clipping by global norm, however it is written, leaves the longest gradients equally long."""
    norms = np.append(run.gradient_norms, np.zeros(steps))[:steps]
    is_longest = norms > (1 - SAME_NORM) * norms.max(initial=0)
    return is_longest & (is_longest.sum() > 1)


def _times_the_limit(run: Recording, other: Recording, steps: int) -> Array:
    """At each step, from the gradients that both show. The tables are read a row at a time."""
    assert run.gradients is not None
    assert other.gradients is not None
    rows = zip(run.gradients[:steps], other.gradients, run.optimizers, strict=False)
    return np.array([
        _before_clipping(own[np.isfinite(own) & np.isfinite(others)], groups)
        for own, others, groups in rows
    ])  # fmt: skip


def _before_clipping(given: Array, groups: list[Settings]) -> np.floating:
    """A gradient's length, in units of the limit. NaN if no clipping by global norm was seen."""
    settings = {name: value for group in groups for name, value in group.items()}
    length = np.linalg.norm(given)
    if limit := settings.get(LOOPS_LIMIT):
        return length * max(1, settings.get(LOOPS_NORM, np.nan) / limit) / limit
    limits = (settings.get(name) for name, by in CLIP_SETTINGS.items() if by == "global norm")
    return length / next(filter(None, limits), np.nan)

"""A trial with dropout's real masks, for sides that draw the same ones.

Masks that keep everything hide what is done with a dropped element, and can hide where a mask acts.
"""

from dataclasses import replace

import numpy as np

from lockstep.checking.comparison import rows_before
from lockstep.checking.judge import names_of
from lockstep.checking.measured import lengths
from lockstep.checking.measured.draws import unshared_draws
from lockstep.checking.measured.examination import Examination
from lockstep.checking.measured.lengths import PARALLEL
from lockstep.checking.power import RECENT_STEPS, recent_most
from lockstep.findings import Finding, Inconclusive
from lockstep.recording.plan import Conditions, Plan
from lockstep.recording.values import Recording
from lockstep.running.subjects import Generator, LiveScript, Subject
from lockstep_spec import Array

MOST_STEPS = 32  # so that float64's rounding stays small, though the sides run freely
ONLY_ROUNDING = 1e-9  # of the largest gradient. One so small has no direction to compare.
FAR_APART = 0.01
"""Of an update or a gradient. A mask in another place does far more, and rounding far less."""


def in_view_of_real_masks(examination: Examination, port: Subject) -> Examination:
    """Equal masks that are used in another order look the same, so this finds no mismatch."""
    reference, comparison = examination.reference, examination.comparison
    sides = [own for own in (reference.subject, port) if isinstance(own, Generator | LiveScript)]
    has_masks = examination.base.masks and examination.port.masks
    if not (comparison and has_masks and sides[1:] and examination.finding.verdict == "match"):
        return examination
    conditions, steps = Conditions(widened=True, draws_masks=True), min(len(comparison), MOST_STEPS)
    true, own = (replace(s, conditions=conditions).record(Plan(steps, updates=True)) for s in sides)
    if min(len(true), len(own)) < steps:
        return examination

    moves = recent_most(lengths.moves(true, reference.start).whole, RECENT_STEPS)
    allowed = FAR_APART * moves + comparison.step.budget[:steps]
    is_apart = lengths.apart(true, own, steps=steps).step > allowed
    is_apart |= _gradients_differ(examination, true, own)
    step = 1 + rows_before(is_apart[:, 1:].any(axis=1))
    if step > steps:
        return replace(examination, real_masks_agree=True)
    are_no_masks = {draw.call for draw in examination.port.draws}
    if not (calls := [call for call in _shared_calls(true, own, step) if call not in are_no_masks]):
        return examination
    message = (
        "The sides train alike with dropout's masks left out. But they draw the same real masks, "
        f"from {names_of(calls)}, and with those they differ at step {step}. One side puts a mask "
        "in another place, treats what is dropped in another way, or draws again in its backward "
        "pass. It is no fault only if it uses equal masks in another order."
    )
    return replace(examination, finding=Finding(Inconclusive(step - 1), message, step - 1))


def _gradients_differ(without_masks: Examination, true: Recording, own: Recording) -> Array:
    """They show a step sooner under a warm-up. Only those count that agreed without masks."""
    assert true.gradients is not None
    sizes = np.nan_to_num(lengths.sizes(replace(true, table=true.gradients)))
    is_real = sizes > ONLY_ROUNDING * sizes.max(axis=1, keepdims=True)
    agreed = lengths.gradient_turns(without_masks.base, without_masks.port, len(true)) < PARALLEL
    return is_real & agreed & (lengths.gradient_turns(true, own, len(true)) > FAR_APART)


def _shared_calls(true: Recording, own: Recording, step: int) -> list[str]:
    """None if each side has a draw of its own by then. One that only draws more may be at fault."""
    unshared = (unshared_draws(*runs).values() for runs in ((true, own), (own, true)))
    if all(any(steps[0] <= step for steps in side) for side in unshared):
        return []
    digests = {draw.digest for draw in true.draws}
    return list(dict.fromkeys(d.call for d in own.draws if d.step <= step and d.digest in digests))

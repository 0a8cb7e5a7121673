"""Telling another epsilon in the forward pass from a constant that was rounded to float32.

Beside activations near 1, both move a widened loss by about 1e-7. But with every parameter far
smaller, rounding is the same share of a result, and an epsilon is a large part of it.
"""

from dataclasses import replace

import numpy as np

from lockstep.checking.measured import lengths
from lockstep.checking.measured.examination import Examination
from lockstep.recording.plan import Plan
from lockstep.recording.steering import Nudge, Steering
from lockstep.recording.values import Recording
from lockstep.results import Divergence, Finding, Mismatch
from lockstep.running.subjects import Subject
from lockstep.storage.recordings import Stored
from lockstep_spec import Array

LEAST_GAP = 1e-9
"""Between two losses, as a share. A smaller one is less than float32 could ever express."""
SHRINK = 64
FAR_APART = 1e-3
"""For gradients or updates at the smaller parameters. No rounded constant does this much."""
GROWTH = 1000  # of a gap. An epsilon beside a variance grows by SHRINK², or four times this.


def in_view_of_epsilons(examination: Examination, port: Subject) -> Examination:
    """A mismatch, if the losses of a step that has passed differ slightly, and not by rounding."""
    reference, comparison = examination.reference, examination.comparison
    subjects = reference.subject, port
    can_run = reference.nudged and not any(isinstance(own, Stored) for own in subjects)
    finding = examination.finding
    if not (
        finding.verdict in ("match", "mismatch")
        and can_run
        and comparison
        and comparison.judges_loss
    ):
        return examination
    with np.errstate(all="ignore"):
        gaps = comparison.step.distance[:, 0] / np.abs(comparison.expected[: len(comparison), 0])
    if not (gaps[: finding.agree_through_step] > LEAST_GAP).any():
        return examination

    steering = Steering(None, Nudge(0.0, 0, 0, shrinks_by=SHRINK), reference.nudged)
    true, own = (side.record(Plan(1, steering=steering, updates=True)) for side in subjects)
    if not (len(true) and len(own) and _took_the_same_start(true, own, reference.start)):
        return examination
    usual, shrunk = (
        _apart(*runs, reference.start)
        for runs in ((examination.base, examination.port), (true, own))
    )
    has_grown = (shrunk > FAR_APART) & (shrunk > GROWTH * usual)
    if not has_grown.any():
        return examination
    row = int(np.argmax(gaps > LEAST_GAP))
    message = (
        f"The losses differ by only {gaps[row]:.1e} of their size, but that is no rounding: with "
        f"every parameter {SHRINK} times smaller, the gradients differ by "
        f"{shrunk[has_grown].max():.1%}. Another epsilon does that, as in a normalisation."
    )
    evidence = Mismatch(Divergence(row + 1, "loss"), fault_in="forward pass")
    return replace(examination, finding=Finding(evidence, message, row))


def _took_the_same_start(true: Recording, own: Recording, start: dict[str, Array]) -> bool:
    """Steering takes the change out again. Where it never went in, a tensor is now doubled."""
    known = np.array([False, *(name in start for name in true.shapes)])
    apart, sizes = lengths.apart(true, own, steps=1).step[0], lengths.sizes(true)[0]
    moves = lengths.moves(true, start).whole[0]
    return not (known & (apart > sizes / 2 + 2 * moves)).any()


def _apart(true: Recording, own: Recording, start: dict[str, Array]) -> Array:
    """For each tensor, in its first gradient where both runs show that, or else in its update."""
    turns = lengths.gradient_turns(true, own, 1)[0]
    moves = lengths.moves(true.until(1), start).whole[0]
    with np.errstate(all="ignore"):
        updates = lengths.apart(true, own, steps=1).step[0] / moves
    return turns if np.isfinite(turns).any() else np.where(np.isfinite(updates), updates, np.nan)

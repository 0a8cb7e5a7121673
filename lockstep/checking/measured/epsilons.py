"""Telling another epsilon in the forward pass from a constant that was rounded to float32.

Beside activations near 1, both move a widened loss by about 1e-7. But with every parameter far
smaller, rounding is the same share of a result, and an epsilon is a large part of it. Where a
layer's input does not shrink with the parameters, a trace of the step still shows its setting.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from lockstep.checking.judge import wrong_forward_pass
from lockstep.checking.locating.names import epsilon_of
from lockstep.checking.locating.search import TOLERANCES
from lockstep.checking.locating.twins import Side
from lockstep.checking.measured import lengths
from lockstep.checking.measured.examination import Examination
from lockstep.checking.measured.side_by_side import run_again
from lockstep.recording.formats import FLOAT64
from lockstep.recording.plan import Plan
from lockstep.recording.samples import Inquiry
from lockstep.recording.steering import Nudge, Steering
from lockstep.recording.values import Recording
from lockstep.running.subjects import Subject
from lockstep.storage.recordings import Stored
from lockstep_spec import Array

LEAST_GAP = 1e-9
"""Between two losses, as a share. A smaller one is less than float32 could ever express."""
SHRINK = 64
FAR_APART = 1e-3
"""For gradients or updates at the smaller parameters. No rounded constant does this much."""
GROWTH = 1000  # of a gap. An epsilon beside a variance grows by SHRINK², or four times this.
SAME_LAYER = 1e-3  # between the outputs of one layer, under two epsilons
SAME_EPSILON = 1e-6  # as a share, since one may have been rounded to float32


def in_view_of_epsilons(examination: Examination, port: Subject, pins_path: Path) -> Examination:
    """A mismatch, if the losses of a step that has passed differ slightly, and not by rounding."""
    comparison, finding = examination.comparison, examination.finding
    can_run = not any(isinstance(own, Stored) for own in (examination.reference.subject, port))
    is_decided = finding.verdict in ("match", "mismatch")
    if not (is_decided and can_run and comparison and comparison.judges_loss):
        return examination
    with np.errstate(all="ignore"):
        gaps = comparison.step.distance[:, 0] / np.abs(comparison.expected[: len(comparison), 0])
    if not (gaps[: finding.agree_through_step] > LEAST_GAP).any():
        return examination

    row = int(np.argmax(gaps > LEAST_GAP))
    proof = _when_shrunk(examination, port) or _when_traced(examination, port, pins_path, row + 1)
    if not proof:
        return examination
    message = f"The losses differ by only {gaps[row]:.1e} of their size, but that is no rounding: "
    return replace(examination, finding=wrong_forward_pass(row, message + proof))


def _when_shrunk(examination: Examination, port: Subject) -> str:
    reference = examination.reference
    if not reference.nudged:
        return ""
    steering = Steering(None, Nudge(0.0, 0, 0, shrinks_by=SHRINK), reference.nudged)
    plan = Plan(1, steering=steering, updates=True)
    true, own = reference.subject.record(plan), port.record(plan)
    if not (len(true) and len(own) and _took_the_same_start(true, own, reference.start)):
        return ""
    usual, shrunk = (
        _apart(*runs, reference.start)
        for runs in ((examination.base, examination.port), (true, own))
    )
    if not (has_grown := (shrunk > FAR_APART) & (shrunk > GROWTH * usual)).any():
        return ""
    return (
        f"with every parameter {SHRINK} times smaller, the gradients differ by "
        f"{shrunk[has_grown].max():.1%}. Another epsilon does that, as in a normalisation."
    )


def _when_traced(examination: Examination, port: Subject, pins_path: Path, step: int) -> str:
    own, true = run_again(port, examination.reference, pins_path, step, Inquiry(step, []))
    if not (own.trace and true.trace):
        return ""
    side = Side.pair(own.trace, true.trace)[0]
    references = dict(_normalised(side.other))
    for place, epsilon in _normalised(side):
        others = [references[twin] for twin in side.twins_of(place, SAME_LAYER) & references.keys()]
        is_shared = any(math.isclose(epsilon, other, rel_tol=SAME_EPSILON) for other in others)
        if others and not is_shared and side.gap(place) > TOLERANCES[FLOAT64]:
            return f"a layer has an epsilon of {epsilon:g}, for the reference's {others[0]:g}."
    return ""


def _normalised(side: Side) -> Iterator[tuple[int, float]]:
    """The outputs of the calls that take an epsilon, each with that."""
    for place, value in enumerate(side.values):
        if (epsilon := epsilon_of(value.operation)) is not None and side.ends_its_call(place):
            yield place, epsilon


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

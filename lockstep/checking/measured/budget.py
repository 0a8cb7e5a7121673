"""The measured budget: how far the reference's steps move when its numbers are nudged.

Each tensor's budget comes from its own size, its own steps and its own response to the nudges.
None of it depends on how far the port lies off, so the power that it gives holds for any fault.
"""

import numpy as np

from lockstep.checking.comparison import STILL_ROUNDINGS, STILL_SHARE, Comparison, Gap
from lockstep.checking.measured import lengths
from lockstep.checking.measured.cancelling import find_cancelling
from lockstep.checking.measured.floor import OWN_ROUNDING, floor_of, own_rounding
from lockstep.checking.measured.lengths import Apart
from lockstep.checking.measured.measurement import Measurement, Response
from lockstep.checking.power import recent_most
from lockstep.recording.values import LOSS, Budget, Recording
from lockstep_spec import MOMENTUM, Array

# The margins are empirical. The scoreboard in benchmarks/ shows how much of them is used.
ROUNDING_MARGIN = 8
"""On the response to one last bit. A port rounds in every operation, and not only its inputs."""
FAR_BITS = 64
"""A port's rounding may cross a ReLU's kink or a tie. Nudges of at least this size do too."""
FAR_DIRECTIONS = 3
"""Each misses the port's kink about once in 30 times."""
JUMP_MARGIN = 2
"""On what far nudges leave when their smooth parts cancel. That already holds the port's jump."""
ROWS_PER_BIT = 2
"""Equal terms that are added in order all round one way, which is worth a last bit per so many."""
ROUNDING_STEPS = 16
"""A small tensor's response is small at some steps by chance, so the largest of so many counts."""
JUMP_STEPS = 2
"""The same for jumps, which have more runs to be taken from and cost more power."""

ONLY_ROUNDING = "no gradient but rounding"
NEVER_YIELDED = "in problem.start, but never yielded"
NO_RESPONSE = (
    "No tolerance could be measured: the reference ignores problem.start, and its data has no last "
    "bit to nudge. Have it load its parameters from problem.start."
)


def measure(measurement: Measurement) -> Budget:
    reference, moves = measurement.reference, measurement.moves
    bits = max(FAR_BITS, round(2 * reference.sum_rounding))
    near = measurement.response(1, direction=0)
    far = [measurement.response(bits, 1 + direction) for direction in range(FAR_DIRECTIONS)]
    cancelling, floor = find_cancelling(measurement), floor_of(measurement)
    spread = _spread(measurement, near, far, bits)
    allowance = cancelling.allowance
    extra = Apart(allowance, np.cumsum(allowance, axis=0), (1 + MOMENTUM) * allowance)
    budgets = Apart(*np.sum([spread, floor, extra], axis=0))

    unresponsive = 0 if reference.start else _steps_without_response([near, *far])
    for budget in budgets:
        budget[:unresponsive, 1:] = budget[1:unresponsive] = np.inf  # the first loss has its floor
    names = zip(reference.plain.shapes, cancelling.only_rounding[1:], strict=True)
    unjudged = {name: ONLY_ROUNDING for name, is_noise in names if is_noise}
    unjudged |= dict.fromkeys(reference.never_yielded, NEVER_YIELDED)

    at_rest = STILL_ROUNDINGS / OWN_ROUNDING * own_rounding(measurement) + cancelling.still_budget
    tables = budgets._asdict() | {
        "movement": moves.whole,
        # At the step where a fault begins, the whole update counts in the fresh view.
        "fresh_movement": np.minimum(moves.fresh, moves.whole),
        "still": STILL_SHARE * np.maximum.accumulate(moves.whole) + at_rest,
    }
    doubt = NO_RESPONSE if unresponsive else _why_cut_short(measurement)
    return Budget(measurement.format, tables, unjudged, doubt)


def compare(budget: Budget, base: Recording, port: Recording, expected_steps: int) -> Comparison:
    """`base` is the reference's run that the budget was measured around."""
    tables = budget.tables
    distances = lengths.apart(base, port, steps=len(tables["step"]))
    return Comparison(
        port=port,
        expected_steps=expected_steps,
        format=budget.format,
        quantities=[LOSS, *base.tensors],
        spans=[slice(column, column + 1) for column in range(len(base.spans))],
        step=Gap(distances.step, tables["step"], tables["movement"]),
        other_views=[
            Gap(distances.total, tables["total"], 0 * tables["movement"]),
            Gap(distances.fresh, tables["fresh"], tables["fresh_movement"]),
        ],
        still_budget=tables["still"],
        expected=base.losses[:, None],
        unjudged=budget.unjudged,
        doubt=budget.doubt,
    )


def _spread(measurement: Measurement, near: Response, far: list[Response], bits: int) -> Apart:
    long_sums = max(ROUNDING_MARGIN, measurement.reference.batch_rows / ROWS_PER_BIT)
    per_bit = np.max([own.smooth for own in far], axis=0) / bits
    rounding = Apart(*np.maximum(ROUNDING_MARGIN * np.array(near.smooth), long_sums * per_bit))
    jumps = Apart(*JUMP_MARGIN * np.max([own.jump for own in (near, *far)], axis=0))
    ever = Apart(*np.maximum.accumulate(np.maximum(rounding, jumps), axis=1))
    if not measurement.pins:  # runs that have parted once stay apart
        return ever

    def lately(rounding: Array, jumps: Array) -> Array:
        return np.maximum(recent_most(rounding, ROUNDING_STEPS), recent_most(jumps, JUMP_STEPS))

    return Apart(lately(rounding.step, jumps.step), ever.total, lately(rounding.fresh, jumps.fresh))


def _steps_without_response(responses: list[Response]) -> int:
    changes = [table for own in responses for table in (own.smooth.step, own.jump.step)]
    return int(np.argmax(np.append(np.any(changes, axis=(0, 2)), True)))


def _why_cut_short(measurement: Measurement) -> str:
    base, finite = measurement.base, len(measurement.sizes)
    if finite == measurement.steps:
        return ""
    if finite < len(base):
        return f"The reference itself is not finite at step {finite + 1}."
    return f"Run again, the reference stopped after step {finite}. {base.error or ''}".strip()

"""The measured budget: how far the reference's steps move when its numbers are nudged.

Each tensor's budget comes from its own size, its own steps and its own response to the nudges.
None of it depends on how far the port lies off, so the power that it gives holds for any fault.
"""

from dataclasses import replace

import numpy as np

from lockstep.checking.comparison import STILL_ROUNDINGS, STILL_SHARE, Comparison, Gap, rows_before
from lockstep.checking.judge import names_of
from lockstep.checking.measured import lengths
from lockstep.checking.measured.cancelling import find_cancelling
from lockstep.checking.measured.draws import unshared_draws
from lockstep.checking.measured.floor import OWN_ROUNDING, floor_of, own_rounding
from lockstep.checking.measured.lengths import Apart
from lockstep.checking.measured.measurement import Measurement, Response
from lockstep.checking.power import recent_most
from lockstep.recording.values import LOSS, Budget, Recording
from lockstep_spec import Array, InputError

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

ALLOWANCES = {*Apart._fields, "still", "gradient"}
ONLY_ROUNDING = "no gradient but rounding"
NEVER_YIELDED = "in problem.start, but never yielded"
NO_RESPONSE = (
    "No tolerance could be measured: the reference ignores problem.start, and its data has no last "
    "bit to nudge. Have it load its parameters from problem.start."
)


class IrreproducibleError(InputError):
    """No budget can be measured around a run that does not repeat."""


def measure(measurement: Measurement) -> Budget:
    _require_reproducible(measurement)
    reference = measurement.reference
    bits = _far_bits(measurement)
    near = measurement.response(1, direction=0)
    far = [measurement.response(bits, 1 + direction) for direction in range(FAR_DIRECTIONS)]
    cancelling, floor = find_cancelling(measurement), floor_of(measurement)
    spread = _spread(measurement, near, far, bits)
    budgets = Apart(*np.sum([spread, floor, Apart.of_steps(cancelling.allowance)], axis=0))

    unresponsive = 0 if reference.start else _steps_without_response([near, *far])
    for view in budgets:
        view[:unresponsive, 1:] = view[1:unresponsive] = np.inf  # the first loss has its floor
    names = zip(reference.plain.shapes, cancelling.only_rounding[1:], strict=True)
    unjudged = {name: ONLY_ROUNDING for name, is_noise in names if is_noise}
    budget = budget_of(measurement, budgets, cancelling.still_budget)
    doubt = NO_RESPONSE if unresponsive else budget.doubt
    return replace(budget, unjudged=unjudged | budget.unjudged, doubt=doubt)


def estimate(measurement: Measurement) -> Budget:
    """From two runs, where `measure` takes a dozen. In a large model, any nudge finds kinks."""
    bits = _far_bits(measurement)
    far = measurement.response(bits, direction=1)
    near = replace(far, smooth=Apart(*np.divide(far.smooth, bits)))
    spread = _spread(measurement, near, [far], bits)
    return budget_of(measurement, Apart(*np.add(spread, floor_of(measurement))))


def budget_of(measurement: Measurement, allowed: Apart, more_at_rest: Array | float = 0) -> Budget:
    """These distances, with all else that the judge needs to know of the reference."""
    moves = measurement.moves
    at_rest = STILL_ROUNDINGS / OWN_ROUNDING * own_rounding(measurement) + more_at_rest
    tables = allowed._asdict() | {
        "movement": moves.whole,
        # At the step where a fault begins, the whole update counts in the fresh view.
        "fresh_movement": np.minimum(moves.fresh, moves.whole),
        "still": STILL_SHARE * np.maximum.accumulate(moves.whole) + at_rest,
    }
    unjudged = dict.fromkeys(measurement.reference.never_yielded, NEVER_YIELDED)
    return Budget(measurement.format, tables, unjudged, _why_cut_short(measurement))


def either(one: Budget, other: Budget, from_row: int = 0) -> Budget:
    """What either allows, though the second counts only from some step on, and may end sooner."""
    if 0 < len(other) < len(one):
        later_rows = (0, len(one) - len(other)), (0, 0)
        padded = {k: np.pad(table, later_rows, "edge") for k, table in other.tables.items()}
        other = replace(other, tables=padded)
    counts = np.arange(len(one))[:, None] >= from_row
    both = ALLOWANCES & one.tables.keys()
    wider = {k: np.maximum(one.tables[k], np.where(counts, other.tables[k], 0)) for k in both}
    unjudged = one.unjudged | other.unjudged
    return Budget(one.format, one.tables | wider, unjudged, one.doubt or other.doubt)


def compare(budget: Budget, base: Recording, port: Recording, expected_steps: int) -> Comparison:
    """`base` is the reference's run that the budget was measured around."""
    tables = budget.tables
    distances = lengths.apart(base, port, steps=len(budget))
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


def _require_reproducible(measurement: Measurement) -> None:
    """The reference must not depart from itself at once. Last-bit differences start small."""
    base, repeat = measurement.base, measurement.run(updates=True)
    distances = lengths.apart(base, repeat, steps=min(len(measurement.sizes), len(repeat))).total
    if not distances.any():
        return
    row = int(np.argmax(distances.any(axis=1)))
    loss, *tensors = distances[row] > ROUNDING_MARGIN * floor_of(measurement).total[row]
    if loss or 2 * sum(tensors) > len(tensors):
        calls = names_of(unshared_draws(base, repeat))
        raise IrreproducibleError(
            f"The reference differs from itself on equal inputs at step {row + 1}, by more than "
            f"rounding. Seed its randomness ({calls or 'shuffling, initial values'}) in each run."
        )


def _far_bits(measurement: Measurement) -> int:
    return max(FAR_BITS, round(2 * measurement.reference.sum_rounding))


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
    return rows_before(np.any(changes, axis=(0, 2)))


def _why_cut_short(measurement: Measurement) -> str:
    base, finite = measurement.base, len(measurement.sizes)
    if finite == measurement.steps:
        return ""
    if finite < len(base):
        return f"The reference itself is not finite at step {finite + 1}."
    return f"Run again, the reference stopped after step {finite}. {base.error or ''}".strip()

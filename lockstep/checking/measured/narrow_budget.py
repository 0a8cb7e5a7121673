"""The budget of a run in bfloat16, float16 or TF32: a few times the reference's own error.

The margins are empirical. The scoreboard in benchmarks/ shows how much of them is used.
"""

from dataclasses import replace

import numpy as np

from lockstep.checking.measured import lengths
from lockstep.checking.measured.budget import FAR_DIRECTIONS, JUMP_MARGIN, JUMP_STEPS, budget_of
from lockstep.checking.measured.lengths import Apart
from lockstep.checking.measured.measurement import Measurement
from lockstep.checking.power import RECENT_STEPS, recent_most
from lockstep.recording.steering import Nudge
from lockstep.recording.values import Budget, Recording
from lockstep_spec import Array

UPDATE_MARGIN = 5
GRADIENT_MARGIN = 8
"""Keras's attention was seen to lie 2.8 times as far off, and broken kernels 30 times."""
ERROR_STEPS = 3
"""A small tensor's error is small at some steps by chance, so the largest of so many counts."""
TURNED_ELEMENTS = 4
"""Adam turns an element's step round where rounding turns the sign of its gradient."""
LOSS_ROUNDING = 2  # units, for a loss that is itself held in the format
ONLY_ROUNDING = 0.5
"""An update or a gradient with so large a share of error has no direction to compare."""
KINK_BITS = 1  # on every value: about twice what rounding does to a layer's output


def own_error_budget(measurement: Measurement) -> Budget:
    return _budget(measurement, measurement.widened_run())


def rounded_budget(measurement: Measurement) -> Budget:
    """The reference has no error in this format, so it is given one, on each of its values."""
    nudge = Nudge(measurement.format.unit, 1, direction=0, moves_zeros=False)
    return _budget(measurement, measurement.run(nudge, len(measurement.sizes), updates=True))


def kink_budget(measurement: Measurement) -> Budget:
    """What a step jumps by where rounding crosses a ReLU's kink or a pooling tie."""
    base, steps = measurement.base, len(measurement.sizes)
    jumps, turns = [], []
    for direction in range(FAR_DIRECTIONS):
        nudges = (measurement.nudge(sign * KINK_BITS, direction) for sign in (1, -1))
        pair = [measurement.run(nudge, steps, updates=True) for nudge in nudges]
        jumps.append(lengths.apart(base, *pair, steps=steps).step)
        turns += [lengths.gradient_turns(base, run, steps) for run in pair]
    lately = recent_most(np.max(jumps, axis=0), JUMP_STEPS if measurement.pins else steps)
    allowed = np.where(measurement.is_parameter, JUMP_MARGIN * lately, 0)
    budget = budget_of(measurement, Apart.of_steps(allowed))
    lasting = np.nan_to_num(lengths.median_ahead(np.max(turns, axis=0)))
    return replace(budget, tables=budget.tables | {"gradient": JUMP_MARGIN * lasting})


def _budget(measurement: Measurement, other: Recording) -> Budget:
    """`other` is the reference again, as far from the base as the format's rounding takes it."""
    base, steps = measurement.base, len(measurement.sizes)
    error = lengths.apart(base, other, steps=steps).step
    window = ERROR_STEPS if measurement.pins else steps  # runs that have parted stay apart
    allowed = _for_updates(measurement, error, recent_most(error, window))
    largest_loss = np.maximum.accumulate(measurement.sizes[:, 0])
    for view in (views := Apart.of_steps(allowed)):
        view[:, 0] = allowed[:, 0] + LOSS_ROUNDING * measurement.format.unit * largest_loss

    turns = lengths.gradient_turns(base, other, steps)
    usual = np.fmax(lengths.median_ahead(turns), _median(turns, measurement.is_parameter))
    usual = usual if measurement.pins else np.fmax.accumulate(usual)
    is_known = np.isfinite(lengths.median_ahead(turns)) & (usual < ONLY_ROUNDING / 2)
    budget = budget_of(measurement, views)
    more = {"error": error, "gradient": np.where(is_known, GRADIENT_MARGIN * usual, np.inf)}
    return replace(budget, tables=budget.tables | more)


def _for_updates(measurement: Measurement, error: Array, lately: Array) -> Array:
    moves, is_parameter = measurement.moves, measurement.is_parameter
    recent = recent_most(moves.whole, RECENT_STEPS)
    path = moves.net_of_decay.sum(axis=0)
    is_noise = is_parameter & (error.sum(axis=0) >= ONLY_ROUNDING * path)
    learning = is_parameter & ~is_noise
    with np.errstate(all="ignore"):
        usual = is_parameter * _median(error / recent, learning) * recent
    turned = is_parameter * 2 * recent * TURNED_ELEMENTS**0.5 / measurement.roots_of_sizes
    noise = is_noise * measurement.ordinary_update(learning)
    return (UPDATE_MARGIN * (np.maximum(lately, usual) + noise) + turned) * (measurement.units > 0)


def _median(table: Array, columns: Array) -> Array:
    """Of each row's finite values in those columns, or 0 where it has none."""
    rows = (row[np.isfinite(row)] for row in table[:, columns])
    return np.array([np.median(row) if row.size else 0.0 for row in rows]).reshape(-1, 1)

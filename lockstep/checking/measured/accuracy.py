"""The second gate: the port as it is written may not be much less accurate than the reference.

The yardstick is the reference's own error: how far its steps lie from the same steps in float64.
"""

from dataclasses import replace

import numpy as np

from lockstep.checking.comparison import Comparison, Gap
from lockstep.checking.measured import lengths
from lockstep.checking.measured.budget import ROUNDING_MARGIN, budget_of, either, measure
from lockstep.checking.measured.floor import floor_of
from lockstep.checking.measured.lengths import Apart
from lockstep.checking.measured.measurement import Measurement
from lockstep.checking.measured.side_by_side import SideBySide, Yardstick
from lockstep.checking.power import RECENT_STEPS, recent_most
from lockstep.recording.formats import FLOAT32, Format
from lockstep.recording.steering import Nudge
from lockstep.recording.values import Budget, Recording
from lockstep.storage.recordings import Stored
from lockstep_spec import Array

MOST_FLOAT32_ERROR = 1e-3
"""Of an update. A larger error of its own is no reason to trust a float32 reference less."""
MARGIN = 4
ERROR_STEPS = 3
FLIPS = 4
LOSS_ROUNDING = 2
LOST_SHARE = 0.5


def yardstick_for(format: Format, has_own_error: bool) -> Yardstick:
    """`has_own_error` is whether the reference computes in this format, and can be widened."""
    if format.bits >= FLOAT32.bits:
        return Yardstick("nudged", measure, format)
    if has_own_error:
        return Yardstick("own error", _own_error_budget, format)
    return Yardstick("rounded", _rounded_budget, format)


def compare_accuracy(
    runs: SideBySide, format: Format, has_own_error: bool, same_gradients: Array | None
) -> Comparison:
    """`same_gradients` marks the tensors whose gradients were parallel in the widened runs."""
    yardstick = yardstick_for(format, has_own_error)
    if format == FLOAT32 and has_own_error and not isinstance(runs.reference.subject, Stored):
        quick = _float32_budget(runs.measurement)
        comparison = runs.compared(quick)
        # A kink that the port's rounding has crossed shows only in nudged runs.
        is_over = (comparison.shares > 1).any()
        return runs.compared(either(quick, runs.budget(yardstick))) if is_over else comparison
    budget = runs.budget(yardstick)
    comparison = runs.compared(budget)
    if format.bits >= FLOAT32.bits:
        return comparison
    views = [_shortfall(runs, budget)]
    if same_gradients is not None:
        views.append(_gradients(runs, budget, same_gradients))
    return replace(comparison, other_views=[*comparison.other_views, *views])


def _widened_run(measurement: Measurement) -> Recording:
    reference = measurement.reference
    wide = replace(reference, subject=reference.subject.widened() or reference.subject)
    return replace(measurement, reference=wide).run(steps=len(measurement.sizes), updates=True)


def _float32_budget(measurement: Measurement) -> Budget:
    error = lengths.apart(measurement.base, _widened_run(measurement), steps=len(measurement.sizes))
    most = MOST_FLOAT32_ERROR * recent_most(measurement.moves.whole, RECENT_STEPS)
    most[:, 0] = MOST_FLOAT32_ERROR * measurement.sizes[:, 0]
    trusted = np.minimum([recent_most(view, RECENT_STEPS) for view in error], Apart.of_steps(most))
    return budget_of(measurement, Apart(*floor_of(measurement) + ROUNDING_MARGIN * trusted))


def _own_error_budget(measurement: Measurement) -> Budget:
    return _narrow_budget(measurement, _widened_run(measurement))


def _rounded_budget(measurement: Measurement) -> Budget:
    """The reference has no error in this format, so it is given one: a last bit on every value."""
    nudge = Nudge(measurement.format.unit, 1, direction=0, moves_zeros=False)
    return _narrow_budget(measurement, measurement.run(nudge, len(measurement.sizes), updates=True))


def _narrow_budget(measurement: Measurement, other: Recording) -> Budget:
    """`other` is the reference again, as far from the base as the format's rounding takes it."""
    base, steps, moves = measurement.base, len(measurement.sizes), measurement.moves
    error = lengths.apart(base, other, steps=steps).step
    recent = recent_most(moves.whole, RECENT_STEPS)
    is_noise = measurement.is_parameter & (2 * error.sum(axis=0) >= moves.net_of_decay.sum(axis=0))
    learning = measurement.is_parameter & ~is_noise
    with np.errstate(all="ignore"):
        pooled = _median(error / recent, learning) * recent
    elements = np.array([1, *(max(1, tensor.size) for tensor in base.tensors)])
    flips = measurement.is_parameter * recent * FLIPS / np.sqrt(elements)
    stored = np.array([0, *(t.format.unit * (t.kind != "counter") for t in base.tensors)])
    lately = recent_most(error, ERROR_STEPS if measurement.pins else steps)
    step = MARGIN * np.maximum(lately, pooled) + flips + stored * measurement.sizes
    step += is_noise * MARGIN * measurement.ordinary_update(learning)
    step[:, 0] += (
        LOSS_ROUNDING * measurement.format.unit * np.maximum.accumulate(measurement.sizes[:, 0])
    )
    step[:, measurement.units == 0] = 0
    allowed = Apart.of_steps(step)
    for view in allowed:
        view[:, 0] = step[:, 0]
    turns = lengths.gradient_turns(base, other, steps)
    budget = budget_of(measurement, allowed)
    more = {
        "error": error,
        "gradient": np.where(
            is_noise & ~(turns < 0.5),
            np.inf,
            np.fmax(turns, _median(turns, measurement.is_parameter)),
        ),
    }
    return replace(budget, tables=budget.tables | more)


def _median(table: Array, columns: Array) -> Array:
    """Of each row's finite values in those columns."""
    values = np.ma.masked_invalid(table[:, columns])
    return (
        np.ma.median(values, axis=1).filled(0)[:, None]
        if values.size
        else np.zeros((len(table), 1))
    )


def _shortfall(runs: SideBySide, budget: Budget) -> Gap:
    """How much less far the port has gone. Narrow weights lose an update below their last bit."""
    true, error = (np.cumsum(budget.tables[name], axis=0) for name in ("movement", "error"))
    own = np.cumsum(lengths.moves(runs.port.until(len(budget)), runs.reference.start).whole, axis=0)
    return Gap(np.maximum(true - own, 0), LOST_SHARE * true + error, 0 * true)


def _gradients(runs: SideBySide, budget: Budget, counts: Array) -> Gap:
    turns = lengths.gradient_turns(runs.base, runs.port, len(budget))
    allowed = 2 * MARGIN * recent_most(budget.tables["gradient"], ERROR_STEPS)
    return Gap(np.nan_to_num(turns) * counts, allowed, 0 * turns)

"""The second gate: the port as it is written may not be much less accurate than the reference.

Its first budget comes from the reference's own error: how far its steps lie from the same steps in
float64. The first gate has already shown that for the first update. Only a port that exceeds it
costs a widened run along its own path, and then the nudged runs, which find the kinks on that.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from lockstep.checking.comparison import Comparison, Gap
from lockstep.checking.measured import lengths
from lockstep.checking.measured.budget import ROUNDING_MARGIN, budget_of, either, measure
from lockstep.checking.measured.floor import floor_of
from lockstep.checking.measured.lengths import Apart
from lockstep.checking.measured.measurement import Measurement
from lockstep.checking.measured.narrow_budget import kink_budget, own_error_budget, rounded_budget
from lockstep.checking.measured.side_by_side import SideBySide, Yardstick
from lockstep.checking.power import RECENT_STEPS, recent_most
from lockstep.checking.precision import formats_held
from lockstep.recording.formats import FLOAT32, Format
from lockstep.recording.values import Budget, Recording
from lockstep_spec import Array

MOST_FLOAT32_ERROR = 1e-3
"""Of an update. Where the widened run lies further off than this, it is no yardstick."""
LOST_SHARE = 0.5
"""Of a tensor's path so far. Narrow weights may round their updates, but not lose most of them."""


def yardsticks_for(format: Format, has_own_error: bool) -> list[Yardstick]:
    """Each is measured only if the port exceeds those before it.

    `has_own_error` is whether the reference computes in this format, and can be widened.
    """
    if format.bits < FLOAT32.bits:
        first = ("own error", own_error_budget) if has_own_error else ("rounded", rounded_budget)
        return [Yardstick(*first, format), Yardstick("kinks", kink_budget, format)]
    quick = [Yardstick("own error", _float32_budget, format)] * (
        has_own_error and format == FLOAT32
    )
    return [*quick, Yardstick("nudged", measure, format)]


def at_hand(widened: Recording) -> Yardstick:
    """For float32, from the reference's run in the first gate. It costs no further run."""
    return Yardstick("own error", partial(_float32_budget, first_gates=widened), FLOAT32)


def compare_accuracy(
    runs: SideBySide, format: Format, widened: Recording | None, same_gradients: Array | None
) -> Comparison:
    """`widened` is the reference's run in the first gate, if it computes in this format.

    `same_gradients` marks the tensors whose gradients were parallel there. Without it there was no
    such gate. A match then rests on this comparison, so all is measured at once.
    """
    yardsticks = yardsticks_for(format, widened is not None)
    if widened and format == FLOAT32:
        yardsticks.insert(0, at_hand(widened))
    first, *others = yardsticks
    budget = runs.budget(first)
    comparison = _compared(runs, budget, same_gradients)
    for yardstick in others:
        if same_gradients is None or (comparison.shares > 1).any():
            budget = either(budget, runs.budget(yardstick))
            comparison = _compared(runs, budget, same_gradients)
    return comparison


def _float32_budget(measurement: Measurement, first_gates: Recording | None = None) -> Budget:
    """The first gate's run has the base's parameters only up to its first update.

    So with that run no later error counts, but in tensors that hold nothing else.
    """
    moves, steps = measurement.moves, len(measurement.sizes)
    wide = (first_gates or measurement.widened_run()).until(steps)
    known = min(steps, measurement.still_steps + 1) if first_gates else steps
    # What float64 holds still moves by rounding alone, as an attention's key bias does under Adam.
    wide_path = lengths.moves(wide, measurement.reference.start).net_of_decay.sum(axis=0)
    is_rounding = wide_path < MOST_FLOAT32_ERROR * moves.net_of_decay.sum(axis=0)
    is_rounding &= measurement.is_parameter
    error = Apart.of_steps(is_rounding * moves.net_of_decay)
    for view, seen in zip(error, lengths.apart(measurement.base, wide, steps=known), strict=True):
        view[:known] = seen
    error.total[known:, ~is_rounding] = error.total[known - 1 : known, ~is_rounding]
    most = MOST_FLOAT32_ERROR * recent_most(moves.whole, RECENT_STEPS)
    most[:, 0] = MOST_FLOAT32_ERROR * measurement.sizes[:, 0]
    most[:, is_rounding] = np.inf
    trusted = np.minimum([recent_most(view, RECENT_STEPS) for view in error], Apart.of_steps(most))
    return budget_of(measurement, Apart(*floor_of(measurement) + ROUNDING_MARGIN * trusted))


def _compared(runs: SideBySide, budget: Budget, same_gradients: Array | None) -> Comparison:
    if budget.format.bits >= FLOAT32.bits:
        return runs.compared(budget)
    comparison = runs.compared(_with_storage(runs, budget))
    views = [*comparison.other_views, _shortfall(runs, budget)]
    gradients = None if same_gradients is None else _gradients(runs, budget, same_gradients)
    return replace(comparison, other_views=views, gradients=gradients)


def _with_storage(runs: SideBySide, budget: Budget) -> Budget:
    """Each side also rounds a tensor to the format that it holds it in."""
    reference = runs.reference
    sides = (formats_held(run, reference.start) for run in (reference.plain, runs.port))
    units = np.array([0, *(true.unit + own.unit for true, own in zip(*sides, strict=True))])
    stored = units * lengths.sizes(runs.base.until(len(budget))) * (runs.measurement.units > 0)
    more = Apart.of_steps(stored)._asdict() | {"still": 2 * stored}
    return replace(budget, tables={k: own + more.get(k, 0) for k, own in budget.tables.items()})


def _shortfall(runs: SideBySide, budget: Budget) -> Gap:
    """How much less far the port has gone. Narrow weights lose an update below their last bit."""
    true, error = (np.cumsum(budget.tables[name], axis=0) for name in ("movement", "error"))
    port, start = runs.port.until(len(budget)), runs.reference.start
    formats = zip(port.shapes, formats_held(port, start), strict=True)
    as_held = {name: format.round(start[name]) for name, format in formats if name in start}
    own = np.cumsum(lengths.moves(port, as_held).whole, axis=0)
    return Gap(np.maximum(true - own, 0), LOST_SHARE * true + error, 0 * true)


def _gradients(runs: SideBySide, budget: Budget, counts: Array) -> Gap:
    """A kink turns the gradient of one step, and a fault those of the next steps too."""
    turns = lengths.gradient_turns(runs.base, runs.port, len(budget))
    lasting = np.nan_to_num(np.minimum(turns, lengths.median_ahead(turns)))
    is_compared = counts & np.isfinite(turns)
    return Gap(lasting, np.where(is_compared, budget.tables["gradient"], np.inf), 0 * lasting)

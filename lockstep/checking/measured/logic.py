"""The first gate: both sides in float64, where rounding is too small to hide a fault of logic.

Widening cannot reach a constant that was already rounded to float32, such as a table that NumPy
made. So an update may always be off by as much as its optimizer's constants could make it. And
once the losses show that the arithmetic is not the same to the last digits, the budget of a
float32 run applies.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from lockstep.checking.comparison import Comparison, Gap, rows_before
from lockstep.checking.measured import lengths
from lockstep.checking.measured.budget import (
    FAR_BITS,
    ROUNDING_MARGIN,
    budget_of,
    either,
    estimate,
    measure,
)
from lockstep.checking.measured.floor import (
    CONSTANTS_ROUNDING,
    OWN_ROUNDING,
    floor_of,
    own_rounding,
)
from lockstep.checking.measured.lengths import Apart
from lockstep.checking.measured.measurement import Measurement
from lockstep.checking.measured.side_by_side import SideBySide, Yardstick
from lockstep.recording.formats import FLOAT32, FLOAT64
from lockstep.recording.values import Budget
from lockstep_spec import Array

SAME_LOSS = 1e-12
"""Of its size: far more than float64's rounding, and far less than a float32 constant does."""
TRACES_OF_FLOAT32 = 1e-11, 1e-6
"""Values that lie this far apart, as a share of their size, may differ in such a constant."""
NOISE_OF_AN_UPDATE = 1e-6
"""What Adam makes of a gradient that is only float64 rounding, as a share of an ordinary update."""
BEYOND_CONSTANTS = 0.01
"""Of the median tensor's update. Beside a wrong loss, no rounded constant does this much."""
FAR_BEYOND = 4
"""Times an estimated budget. Further nudges do not widen one so much."""
PROBED_STEPS = 2
"""From the first update on. A tie or a kink that rounding decides comes from the start's values."""
TURN_ROUNDING = 32
"""Units of float32 on a first update's direction. Constants round its length, but hardly that."""


def compare_logic(runs: SideBySide) -> Comparison:
    budget = _from_fewest_nudges(runs)
    exact_steps = _exact_steps(runs, budget)
    if exact_steps < len(budget):
        return _compare_inexactly(runs, budget, exact_steps)
    return _compared(runs, budget, exact_steps)


def _from_fewest_nudges(runs: SideBySide) -> Budget:
    """Nudged runs cost as much as the sides do, so they go no further than they must."""
    opening = runs.measurement.still_steps + PROBED_STEPS
    budget, row = _probed_through(runs, opening)
    if not opening <= row < len(budget) or _is_not_worth_nudging(runs, budget, row):
        return budget
    budget, next_row = _probed_through(runs, row + 1)
    is_wrong_later = row < next_row < len(budget)
    return runs.budget(EXACT) if is_wrong_later else budget


def _is_not_worth_nudging(runs: SideBySide, budget: Budget, row: int) -> bool:
    """In a large model, a step whose median update is grossly wrong."""
    movement = budget.tables["movement"]
    return runs.reference.is_costly and _median_share(runs, movement, row) > BEYOND_CONSTANTS


def _probed_through(runs: SideBySide, steps: int) -> tuple[Budget, int]:
    """The budget from a nudged run of so many steps, and the first row that it finds wrong."""
    budget = runs.budget(replace(EXACT, measure=partial(_exact_budget, probed=steps)))
    return budget, _first_wrong_tensor(_compared(runs, budget, _exact_steps(runs, budget)))


def _compared(runs: SideBySide, budget: Budget, exact_steps: int) -> Comparison:
    comparison = runs.compared(budget)
    return replace(
        comparison, other_views=[*comparison.other_views, _turn(runs, budget, exact_steps)]
    )


def _first_wrong_tensor(comparison: Comparison) -> int:
    """Its row, or else the number of rows."""
    return rows_before((comparison.shares[:, 1:] > 1).any(axis=1))


def _exact_budget(measurement: Measurement, probed: int | None = None) -> Budget:
    """One nudged run shows that float64 rounding is far below the floor. If not, it is measured."""
    steps, floor = len(measurement.sizes), floor_of(measurement)
    probed = min(probed or steps, steps)
    probe = measurement.run(measurement.nudge(FAR_BITS), probed)
    response = measurement.carried_on(lengths.apart(measurement.base, probe, steps=probed).step)
    stored = ROUNDING_MARGIN * own_rounding(measurement)
    more = stored + _noise(measurement, response, stored) + _start_rounding(measurement)
    largest_loss = np.maximum.accumulate(measurement.sizes[:, 0])
    more[:, 0] = SAME_LOSS * largest_loss

    allowed = Apart(*np.add(floor, Apart.of_steps(more)))
    is_steep = (ROUNDING_MARGIN * (response - stored) > allowed.step)[:, 1:].any()
    for table in allowed:
        table[:, 0] = more[:, 0] + ROUNDING_MARGIN * np.maximum.accumulate(response[:, 0])
    budget = budget_of(measurement, allowed, 2 * more)
    is_irreproducible = (response[:1, 0] > FLOAT32.unit * largest_loss[:1]).any()
    if is_steep or is_irreproducible or not response[:1].any():
        return either(budget, measure(measurement))
    return budget


def _noise(measurement: Measurement, response: Array, stored: Array) -> Array:
    """For tensors whose updates are no larger than rounding. A port's rounding may be larger."""
    path, rounding = (t.sum(axis=0) for t in (measurement.moves.net_of_decay, response + stored))
    is_noise = measurement.is_parameter & (path <= ROUNDING_MARGIN * rounding)
    ordinary = measurement.ordinary_update(measurement.is_parameter & ~is_noise)
    return is_noise * NOISE_OF_AN_UPDATE * ordinary


def _start_rounding(measurement: Measurement) -> Array:
    """A tensor that is given no start may have been rounded to float32 on one side."""
    reference, table = measurement.reference, np.zeros_like(measurement.sizes)
    is_own = [False, *(name not in reference.start for name in reference.plain.shapes)]
    table[:1] = (is_own & measurement.is_parameter) * measurement.sizes[:1]
    return OWN_ROUNDING * FLOAT32.unit * table


EXACT = Yardstick("exact", _exact_budget, FLOAT64)
INEXACT = Yardstick("nudged", measure, FLOAT32)
ESTIMATED = Yardstick("estimated", estimate, FLOAT32)
UNNUDGED = Yardstick("floor", lambda own: budget_of(own, floor_of(own)), FLOAT32)


def _compare_inexactly(runs: SideBySide, exact: Budget, exact_steps: int) -> Comparison:
    """That budget takes a dozen runs, which end at the first step that they cannot save."""

    def within(budget: Budget) -> Comparison:
        return _compared(runs, either(exact, budget, from_row=exact_steps), exact_steps)

    floor = UNNUDGED.applied(runs.measurement)
    if _is_gross(runs, floor, exact_steps):
        return within(floor)
    if (steps := _first_wrong_tensor(within(floor)) + 1) <= len(floor) // 2:
        opening = runs.until(steps)
        if runs.reference.is_costly and _median_share(runs, floor.tables["step"], steps - 1) > 1:
            rough = either(floor, opening.budget(ESTIMATED))
            if _median_share(runs, rough.tables["step"], steps - 1) > FAR_BEYOND:
                return within(rough)
        comparison = within(either(floor, opening.budget(INEXACT)))
        if _first_wrong_tensor(comparison) < steps:
            return comparison
    return within(runs.budget(INEXACT))


def _is_gross(runs: SideBySide, floor: Budget, row: int) -> bool:
    """Whether the port lies so far off that nothing a nudge could find would save it."""
    moves = floor.tables["movement"]
    learns = (moves[row:, runs.measurement.is_parameter] > 0).any(axis=1)
    first = row + int(np.argmax(learns))  # a warm-up may begin at zero
    loss_gap = lengths.apart(runs.base, runs.port, steps=row + 1).step[row, 0]
    is_gross = _median_share(runs, moves, first) > BEYOND_CONSTANTS
    return bool(is_gross and loss_gap > floor.tables["step"][row, 0])


def _median_share(runs: SideBySide, table: Array, row: int) -> float:
    """Of that step's distance in this table, over the parameters that it moves."""
    apart = lengths.apart(runs.base, runs.port, steps=row + 1).step[row]
    learning = (runs.measurement.moves.whole[row] > 0) & runs.measurement.is_parameter
    return float(np.median(apart[learning] / table[row, learning])) if learning.any() else 0.0


def _exact_steps(runs: SideBySide, exact: Budget) -> int:
    """How many of the first steps show the same arithmetic on both sides, to the last digits."""
    base, port, steps = runs.base, runs.port, len(exact)
    if not (base.shows_loss and port.shows_loss):
        return 0
    least, most = TRACES_OF_FLOAT32
    gaps = np.abs(port.losses[:steps] - base.losses[:steps])
    differs = ~(gaps <= exact.tables["total"][:, 0])
    # A layer that begins at zero hides all before it from the first loss, but not from gradients.
    gradient_gaps = list(lengths.gradient_gaps(base, port, row=0).values())
    in_gradients = least < np.median(gradient_gaps or 0) < most
    is_slight = differs & (gaps < most * np.abs(base.losses[:steps]))
    if in_gradients or (is_slight.any() and _has_every_pin(runs)):
        return 0
    return rows_before(differs)


def _has_every_pin(runs: SideBySide) -> bool:
    """Only then can no update, right or wrong, have a part in how far later losses lie apart."""
    pins, reference = runs.measurement.pins, runs.reference
    pinned = {tensor.name for tensor in reference.pinnable}
    return pins is not None and pins.every == 1 and reference.moving <= pinned


def _turn(runs: SideBySide, budget: Budget, exact_steps: int) -> Gap:
    """The part of the first update's error that no other rate or decay could explain.

    Another epsilon in Adam shows here, even where it changes the update by less than the floor.
    """
    movement, distance = budget.tables["movement"], np.zeros_like(budget.tables["step"])
    if (row := runs.measurement.still_steps) < min(exact_steps, len(runs.port)):
        distance[row] = lengths.turn(runs.base, runs.port, runs.reference.start, row)
    constants = (CONSTANTS_ROUNDING - TURN_ROUNDING) * FLOAT32.unit * movement
    allowed = budget.tables["step"] - constants * runs.measurement.is_parameter
    return Gap(distance * runs.measurement.is_parameter, allowed, 0 * movement)

"""The one judge: a pure function from a comparison to a verdict, its power and what it left out."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from lockstep.checking.comparison import Comparison, Stray, rows_before
from lockstep.checking.power import GROSS_ERROR, Power
from lockstep.findings import (
    Divergence,
    Failure,
    FaultIn,
    Finding,
    Inconclusive,
    Match,
    Mismatch,
    TensorState,
    WrongValue,
)
from lockstep.recording.values import Shapes, differing, shapes_of, squeezed
from lockstep.wording import listing

NAMES_SHOWN = 3  # in a message, which should stay a line or two; the result lists them all
HIDDEN = "rounding as large as the updates"


def judge(comparison: Comparison, *others: Comparison) -> Finding:
    """Wrong values count first, then how the run ended, and then how much agreement shows.

    `others` are further runs of the same port in which nothing was wrong. They lend their power.
    """
    port, wrong = comparison.port, (comparison.shares > 1).any(axis=1)
    used = max(float(own.shares.max(initial=0)) for own in (comparison, *others))
    blank = Finding(
        Failure(),
        agree_through_step=len(comparison),
        tolerance_used=used if len(comparison) else None,
        judged_as=comparison.format.name,
    )
    row = rows_before(wrong)
    if strays := [stray for stray in sorted(comparison.strays) if stray.step <= row]:
        return _on_one_side(blank, strays)
    if wrong.any():
        return _wrong_step(blank, comparison, row)
    if port.error:
        return replace(blank, message=port.error)
    if not comparison.doubt and (ending := _wrong_ending(comparison)):
        where, message = ending
        agreed = min(len(comparison), where.step - 1)
        evidence = Mismatch(where, warnings=port.warnings)
        return replace(blank, evidence=evidence, message=message, agree_through_step=agreed)
    return _agreement(blank, [comparison, *others])


def wrong_forward_pass(row: int, message: str = "") -> Finding:
    """For a loss that is shown to be wrong by other means than its budget."""
    return Finding(Mismatch(Divergence(row + 1, "loss"), fault_in="forward pass"), message, row)


def names_of(names: Iterable[str]) -> str:
    return listing(names, NAMES_SHOWN)


def differs_in_loss_alone(comparison: Comparison) -> bool:
    """Whether a wrong loss was followed by updates that agree too closely to have come from it."""
    wrong = comparison.shares > 1
    row = rows_before(wrong[:, 0])
    end = rows_before(wrong[:, 1:].any(axis=1))
    return _updates_agree_closely(comparison, Power.of([comparison]), slice(row, end))


def _on_one_side(blank: Finding, strays: list[Stray]) -> Finding:
    step, name, side = strays[0]
    names = names_of(stray.name for stray in strays if stray.side == side)
    other = "port" if side == "reference" else "reference"
    message = f"The {side} changes {names}, which the {other} does not have."
    evidence = Mismatch(Divergence(step, name))
    return replace(blank, evidence=evidence, message=message, agree_through_step=step - 1)


def _wrong_step(blank: Finding, comparison: Comparison, row: int) -> Finding:
    shares, power = comparison.shares[row], Power.of([comparison])
    tensors = _states([comparison], power.until(row + 1), row + 1, row)
    wrong = [tensor.name for tensor in tensors if tensor.wrong]
    # The loss comes first in a step, so a wrong loss is the earlier fault.
    index = 0 if shares[0] > 1 else int(np.argmax(shares))
    quantity, (column, _, budget) = comparison.quantities[index], comparison.worst_entry(row, index)
    value = None
    message = (
        f"{len(wrong):,} of {len(comparison.tensors):,} tensors {'are' if wrong[1:] else 'is'} "
        f"wrong: {names_of(wrong)}."
    )
    if column < comparison.expected.shape[1]:
        element = f"[{column - comparison.spans[index].start}]" if quantity.shape else ""
        values = (
            float(table[row, column]) for table in (comparison.port.table, comparison.expected)
        )
        actual, expected = values
        value = WrongValue(quantity.name + element, actual, expected, budget)
        message = f"{value.entry} is {actual!r}, but should be {expected!r} ± {budget:.1e}."
    after_the_loss: FaultIn | None = "update" if comparison.judges_loss else None
    fault_in = after_the_loss if index else _cause_of_wrong_loss(comparison, power, row)
    evidence = Mismatch(
        Divergence(row + 1, quantity.name), value, fault_in, [], comparison.port.warnings
    )
    return replace(
        blank, evidence=evidence, message=message, agree_through_step=row, tensors=tensors
    )


def _cause_of_wrong_loss(comparison: Comparison, power: Power, row: int) -> FaultIn | None:
    """A fault in the forward pass reaches the next update. One that is only logged reaches none."""
    is_parameter = [tensor.kind == "parameter" for tensor in comparison.tensors]
    wrong = (comparison.shares[row:, 1:] > 1).any(axis=1)
    if wrong.any():
        passed = power.seen[row : row + int(np.argmax(wrong)), is_parameter]
        return None if passed.any() else "forward pass"
    rest = slice(row, len(comparison))
    return "logging" if _updates_agree_closely(comparison, power, rest) else None


def _updates_agree_closely(comparison: Comparison, power: Power, rows: slice) -> bool:
    """Whether an error as large as the loss's would have shown in some parameter."""
    is_parameter = [tensor.kind == "parameter" for tensor in comparison.tensors]
    with np.errstate(all="ignore"):
        errors = comparison.step.distance[rows, 0] / np.abs(comparison.expected[rows, 0])
    finest = power.least[rows, is_parameter].min(axis=1, initial=np.inf)
    return bool((finest < np.minimum(errors, GROSS_ERROR)).any())


def _wrong_ending(comparison: Comparison) -> tuple[Divergence, str] | None:
    """A run must end after the right number of steps, all of the right shapes."""
    port, expected_steps = comparison.port, comparison.expected_steps
    steps = len(port) + port.extra_steps
    if port.replicas_part_at:
        where = Divergence(port.replicas_part_at, comparison.tensors[0].name)
        return where, "The data-parallel replicas hold different values."
    if port.odd_step:
        loss, *tensors = port.odd_step
        if squeezed(loss.shape):
            message = f"The loss has shape {tuple(loss.shape)}. It must be one number."
            return Divergence(steps + 1, "loss"), message
        return _other_shapes(steps + 1, shapes_of(comparison.tensors), shapes_of(tensors))
    if steps != expected_steps:
        extent = "goes on past" if steps > expected_steps else f"ends after {steps} of"
        who = "port" if port.sketched else "run"  # a backend is no port
        message = f"The {who} {extent} the {expected_steps} step(s) that it should have."
        return Divergence(min(steps, expected_steps) + 1, "loss"), message
    return None


def _other_shapes(step: int, expected: Shapes, found: Shapes) -> tuple[Divergence, str]:
    def unlike(own: Shapes, other: Shapes) -> str:
        named = (f"{name} {tuple(own[name])}" for name in differing(own, other))
        return names_of(named) or "nothing else"

    quantity = (differing(expected, found) or differing(found, expected))[0]
    message = (
        "The parameters' names or shapes differ.\n"
        f"  expected: {unlike(expected, found)}\n  yielded:  {unlike(found, expected)}"
    )
    return Divergence(step, quantity), message


def _agreement(blank: Finding, comparisons: list[Comparison]) -> Finding:
    """Nothing is wrong. It is a match only if every tensor is accounted for at every step."""
    first, power = comparisons[0], Power.of(comparisons)
    steps, excused = len(first), _excused(comparisons)
    judged = np.array([tensor.name not in excused for tensor in first.tensors], bool)
    # A counter or a running statistic moves even where nothing learns, so it vouches for nothing.
    learning = judged & np.array([tensor.kind == "parameter" for tensor in first.tensors], bool)
    shown = np.logical_or.accumulate(power.seen[:, learning].any(axis=1))
    enough = (power.accounted_for[:, judged].all(axis=1) & shown)[:steps]
    vouched = int(np.flatnonzero(enough).max(initial=-1)) + 1
    if first.doubt and steps == len(first.port):  # it is no late step that is in doubt
        vouched = 0
    blank = replace(blank, tensors=_states(comparisons, power, steps))
    if vouched == steps and not first.doubt:
        return replace(blank, evidence=Match(steps))

    hidden = names_of(t.name for t in blank.tensors if t.reason == HIDDEN)
    if first.doubt:
        message = first.doubt
    elif vouched:
        message = (
            f"After step {vouched:,} of {steps:,}, rounding is as large as the updates of "
            f"{hidden}, so a fault there could pass."
        )
    elif shown.any():
        message = (
            f"Nothing was shown of {hidden}: rounding is as large as the updates, so that even a "
            f"fault of {GROSS_ERROR:.0%} there could pass."
        )
    else:
        message = (
            f"Nothing was shown: an update wrong by {GROSS_ERROR:.0%} would have passed, because "
            "no parameter's step rises clear of its rounding. Try another rate or start."
        )
    return replace(
        blank, evidence=Inconclusive(vouched), message=message, agree_through_step=vouched
    )


def _excused(comparisons: list[Comparison]) -> dict[str, str]:
    """The tensors that none of the runs can judge."""
    reasons = comparisons[0].unjudged
    return {k: why for k, why in reasons.items() if all(k in own.unjudged for own in comparisons)}


def _states(
    comparisons: list[Comparison], power: Power, steps: int, row: int | None = None
) -> list[TensorState]:
    """Every tensor after so many steps, worst first. `row` is the wrong step, if there is one."""
    first, excused = comparisons[0], _excused(comparisons)

    def state_of(column: int) -> TensorState:
        tensor, shares = first.tensors[column], first.shares[:steps, 1 + column]
        at = int(np.argmax(shares)) if row is None else row
        _, distance, budget = first.worst_entry(at, 1 + column)
        state = TensorState(tensor.name, "right", tensor.kind, distance=distance, budget=budget)
        if shares[at] > 1:
            return replace(state, state="wrong", update_gap=first.update_gap(at, 1 + column))
        if tensor.name in excused or not power.accounted_for[steps - 1, column]:
            return replace(state, state="unjudged", reason=excused.get(tensor.name, HIDDEN))
        if tensor.kind == "counter":
            return state
        powers = power.from_each_step[:, column]
        moving = powers[~np.isnan(powers)].tolist()
        state = replace(state, still_from=len(moving) + 1 if len(moving) < steps else None)
        return replace(state, power=moving[-1], power_from_start=moving[0]) if moving else state

    def gravity(column: int) -> tuple[float, float]:
        return 0 if row is None else first.shares[row, 1 + column], states[column].power or 0

    states = [state_of(column) for column in range(len(first.tensors) if steps else 0)]
    absent = excused.keys() - shapes_of(first.tensors)
    return [
        *(states[column] for column in sorted(range(len(states)), key=gravity, reverse=True)),
        *(TensorState(name, "unjudged", reason=excused[name]) for name in sorted(absent)),
    ]

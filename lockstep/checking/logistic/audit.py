"""The step audit: is every step of a run within the budget of its replay?"""

from dataclasses import replace

import numpy as np

from impl_numpy import model
from lockstep.checking.logistic.bounded import Bounded
from lockstep.checking.logistic.replay import Evidence, Replay, may_overflow, shares
from lockstep.recording.formats import Format
from lockstep.recording.values import Recording, Shapes, differing, shapes_of, squeezed
from lockstep.results import GROSS_ERROR, Divergence, Finding, WrongValue
from lockstep_spec import Array


def audit(evidence: Evidence, format: Format) -> Finding:
    """Judge one run on one case. Wrong values count first, then how the run ended."""
    case, run = evidence.case, evidence.recording
    trace = run
    finding = Finding(
        name=case.name,
        verdict="match",
        agree_through_step=len(trace),
        judged_as=format.name,
        device=run.device,
        dtype=run.dtype,
        version=run.version,
        recording=run,
    )
    if len(trace):
        expected = Replay.of(case.recipe, format).expect(evidence)
        finding = _judge_values(_described(finding, evidence), evidence, expected, format)
    if finding.verdict != "mismatch":
        finding = judge_ending(finding, run, len(trace) + run.extra_steps, case.steps)
    if finding.verdict == "match":
        return require_power(finding)
    return replace(finding, power=None)


def judge_ending(finding: Finding, run: Recording, steps: int, expected_steps: int) -> Finding:
    """A run must end well, and after the right number of steps of the right shapes."""
    if run.error:
        return replace(finding, verdict="error", message=run.error)
    if run.replicas_part_at:
        message = "The data-parallel replicas hold different values."
        return mismatch(finding, Divergence(run.replicas_part_at, "weights"), message)
    if run.odd_step:
        loss, found = run.odd_step[0].shape, shapes_of(run.odd_step[1:])
        if squeezed(loss):
            message = f"The loss has shape {tuple(loss)}. It must be one number."
            return mismatch(finding, Divergence(steps + 1, "loss"), message)
        return other_shapes(finding, steps + 1, run.shapes, found)
    if steps != expected_steps:
        extent = "goes on past" if steps > expected_steps else f"ends after {steps} of"
        message = f"The run {extent} the {expected_steps} steps that it should have."
        return mismatch(finding, Divergence(min(steps, expected_steps) + 1, "loss"), message)
    return finding


def other_shapes(finding: Finding, step: int, expected: Shapes, found: Shapes) -> Finding:
    def listing(shapes: Shapes) -> str:
        return ", ".join(f"{name} {tuple(shape)}" for name, shape in shapes.items())

    quantity = (differing(expected, found) or differing(found, expected))[0]
    message = (
        "The parameters' names or shapes differ.\n"
        f"  expected: {listing(expected)}\n  yielded:  {listing(found)}"
    )
    return mismatch(finding, Divergence(step, quantity), message)


def mismatch(
    finding: Finding, where: Divergence, message: str, value: WrongValue | None = None
) -> Finding:
    return replace(
        finding,
        verdict="mismatch",
        message=message,
        first_divergence=where,
        wrong_value=value,
        agree_through_step=min(finding.agree_through_step, where.step - 1),
        power=None,
    )


def wrong_value(finding: Finding, where: Divergence, value: WrongValue) -> Finding:
    message = f"{value.entry} is {value.actual!r}, but should be {value.expected!r}"
    return mismatch(finding, where, f"{message} ± {value.budget:.1e}.", value)


def require_power(finding: Finding) -> Finding:
    if finding.power is not None and finding.power < GROSS_ERROR:
        return finding
    message = (
        f"Nothing was shown: an update wrong by {GROSS_ERROR:.0%} would have passed, because no "
        "step rises clear of its rounding. Try another rate or start, or float64."
    )
    return replace(finding, verdict="inconclusive", message=message)


def _judge_values(
    finding: Finding, evidence: Evidence, expected: Bounded, format: Format
) -> Finding:
    table = evidence.recording.table
    used = np.where(np.isfinite(table), shares(table, expected), np.inf)
    worst = used.max(axis=1)
    finding = replace(
        finding,
        shares=worst,
        budgets=np.column_stack([expected.error[:, 0], np.hypot.reduce(expected.error[:, 1:], 1)]),
        tolerance_used=float(worst.max()),
        power=_power(evidence, expected),
    )
    if worst.max() <= 1:
        return finding
    row = int(np.argmax(worst > 1))
    if may_overflow(evidence, row + 1, expected, format):
        message = (
            f"Nothing was shown: at step {row + 1} the numbers outgrow {format.name}, in the "
            "reference too. Try a lower rate, or --standardize."
        )
        return replace(finding, verdict="inconclusive", message=message, agree_through_step=row)
    # The loss comes first in a step, so a wrong loss is the earlier fault.
    column = 0 if used[row, 0] > 1 else int(np.argmax(used[row]))
    quantity = {0: "loss", table.shape[1] - 1: "bias"}.get(column, "weights")
    entry = f"weights[{column - 1}]" if quantity == "weights" else quantity
    values = (float(part[row, column]) for part in (table, *expected))
    finding = wrong_value(finding, Divergence(row + 1, quantity), WrongValue(entry, *values))
    unmoved = (evidence.recording.parameters == evidence.case.start).all(axis=1)
    if unmoved.all():
        return replace(finding, message=f"{finding.message} The parameters never leave the start.")
    if unmoved[0] and quantity != "loss":
        return replace(
            finding, message=f"{finding.message} Step 1 yields the start, not its update."
        )
    return finding


def _power(evidence: Evidence, expected: Bounded) -> float:
    """The least relative change of the updates, up or down, that would put one past its budget."""
    value, budget = expected.columns(np.s_[1:])
    with np.errstate(all="ignore"):
        room = budget + np.abs(evidence.after.value - value)
        updates = np.abs(value - evidence.before.value)
        # A bias near zero shows even an update that vanishes in the weights, and must not vouch
        # for them.
        in_weights = room[:, :-1] / updates.max(axis=1, keepdims=True)
        ratios = room / updates, in_weights
    return float(max(np.fmin.reduce(ratio, None, initial=np.inf) for ratio in ratios))


def _described(finding: Finding, evidence: Evidence) -> Finding:
    trace, problem = evidence.recording, evidence.case.problem
    final: Array = trace.parameters[-1]
    with np.errstate(all="ignore"):
        cast = final.astype(problem.features.dtype)
        right = model.classes(problem.features, cast[:-1], cast[-1]) == problem.labels
    return replace(
        finding,
        losses=trace.losses.tolist(),
        weights=final[:-1].tolist(),
        bias=float(final[-1]),
        accuracy=float(right.mean()) if np.isfinite(final).all() else None,
        parameters=trace.parameters,
    )

"""The step audit: a run beside its replay, with the budget that is derived for each value."""

import numpy as np

from lockstep.checking.comparison import STILL_ROUNDINGS, STILL_SHARE, Comparison, Gap
from lockstep.checking.logistic.bounded import Bounded
from lockstep.checking.logistic.replay import Replay, Trial, may_overflow
from lockstep.recording.formats import Format
from lockstep.recording.values import LOSS, tensors_of


def audit(trial: Trial, format: Format) -> Comparison:
    case, run = trial.case, trial.recording
    expected = Bounded(run.table, run.table)
    if len(run):
        expected = Replay.of(case.recipe, format).expect(trial)
    with np.errstate(all="ignore"):
        before = np.column_stack([expected.value[:, 0], trial.before.value])  # a loss has no update
        gap = Gap(
            np.abs(run.table - expected.value), expected.error, np.abs(expected.value - before)
        )

    steps, doubt = len(run), ""
    wrong = np.flatnonzero((gap.shares() > 1).any(axis=1))
    if wrong.size and may_overflow(trial, wrong[0] + 1, expected, format):
        steps = int(wrong[0])
        doubt = (
            f"At step {steps + 1} the numbers outgrow {format.name}, in the reference too. Try a "
            "lower rate, or --standardize."
        )
    gap = Gap(*(table[:steps] for table in gap))
    movement = gap.movement

    longest = np.maximum.accumulate(movement.max(axis=1, keepdims=True))
    still_budget = STILL_SHARE * np.broadcast_to(longest, movement.shape)
    # Beside large features the bias may move too little to see. If the weights do, nothing learns.
    own_rounding = STILL_ROUNDINGS * format.unit * np.abs(before[:steps, -1])
    printed = 0 if run.rounding is None else STILL_ROUNDINGS * run.rounding[:steps, -1]
    still_budget[:, -1] += own_rounding + printed
    # With symmetric data the bias's gradient cancels, and Adam follows its rounding.
    unjudged = dict.fromkeys(run.unrecorded, "neither the weights nor the bias")
    if steps and (gap.budget[:, -1] > np.maximum(movement, still_budget)[:, -1]).all():
        unjudged["bias"] = "a gradient within the rounding of its sum"
    return Comparison(
        port=run,
        expected_steps=case.steps,
        format=format,
        quantities=[LOSS, *tensors_of(case.shapes)],
        spans=run.spans,
        step=gap,
        still_budget=still_budget,
        expected=expected.value,
        unjudged=unjudged,
        doubt=doubt,
    )

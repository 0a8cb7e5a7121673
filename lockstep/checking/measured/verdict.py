"""Judging a port's run against the reference's, within the measured spread."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from lockstep.checking.logistic.audit import (
    judge_ending,
    mismatch,
    other_shapes,
    require_power,
    wrong_value,
)
from lockstep.checking.measured.lengths import Lengths
from lockstep.checking.measured.spread import LAST_BIT, SECOND_OPINIONS, Spread
from lockstep.recording.values import differing
from lockstep.results import Divergence, Finding, TensorState, WrongValue, listing
from lockstep_spec import Array


@dataclass(frozen=True)
class Judgement:
    finding: Finding
    shares: Array | None = None
    """Of the budget, for each step's loss and tensors."""
    power_through_step: int | None = None
    fault_in: Literal["forward pass", "update"] | None = None
    tensors: list[TensorState] = field(default_factory=list)


def judge(port: Lengths, spread: Spread) -> Judgement:
    base = spread.base
    finding = replace(described("port", port), judged_as=spread.format.name)
    if port.shapes and (differing(base.shapes, port.shapes) or differing(port.shapes, base.shapes)):
        return Judgement(other_shapes(finding, 1, base.shapes, port.shapes))
    if not len(port):
        return Judgement(judge_ending(finding, port.run, 0, len(base)))
    if step := spread.first_random_step():
        message = (
            f"The reference differs from itself on equal inputs at step {step}, by more than "
            "rounding. Seed its randomness (dropout, shuffling, initial values) inside train."
        )
        return Judgement(
            replace(finding, verdict="inconclusive", message=message, agree_through_step=0)
        )

    finite = np.isfinite(base.sizes).all(axis=1)
    overflow = None if finite.all() else int(np.argmin(finite))
    distances = port.distances(base)[:overflow]
    shares, row = _second_opinions(distances, spread)
    power, through = spread.power()
    worst = shares.max(axis=1, initial=0)
    finding = replace(
        finding,
        shares=worst,
        tolerance_used=float(worst.max(initial=0)),
        power=power,
        agree_through_step=min(through, len(worst)),
    )
    if row is not None:
        return _wrong_step(finding, port, spread, distances, shares, row)
    if overflow is not None and not port.run.error:
        message = f"Nothing was shown: the reference itself is not finite at step {overflow + 1}."
        return Judgement(replace(finding, verdict="inconclusive", message=message, power=None))
    finding = judge_ending(finding, port.run, len(port), len(base))
    return Judgement(
        require_power(finding) if finding.verdict == "match" else finding, shares, through
    )


def described(name: str, recording: Lengths) -> Finding:
    run = recording.run
    return Finding(
        name=name,
        verdict="match",
        agree_through_step=len(recording),
        losses=recording.losses.tolist(),
        device=run.device,
        dtype=run.dtype,
        version=run.version,
        parameters=recording.sizes[:, 1:],
    )


def _second_opinions(distances: Array, spread: Spread) -> tuple[Array, int | None]:
    """The shares of the budget, and the first wrong row that larger nudges do not account for."""

    def first_wrong() -> tuple[Array, int | None]:
        with np.errstate(invalid="ignore"):
            shares = np.where(
                np.isinf(distances), np.inf, distances / spread.budgets[: len(distances)]
            )
        wrong = (shares > 1).any(axis=1)
        return shares, int(np.argmax(wrong)) if wrong.any() else None

    for nudge in SECOND_OPINIONS:
        if (row := first_wrong()[1]) is None:
            break
        spread.measure(nudge, row + 1)
        if first_wrong()[1] != row:  # only then are the later steps worth their time
            spread.measure(nudge, len(spread.base))
    return first_wrong()


def _wrong_step(
    finding: Finding, port: Lengths, spread: Spread, distances: Array, shares: Array, row: int
) -> Judgement:
    if row and not spread.furthest[LAST_BIT].any():
        message = (
            f"The runs part at step {row + 1}, but no tolerance could be measured: the reference "
            "does not respond to its problem. Have it read problem.features and problem.start."
        )
        return Judgement(
            replace(finding, verdict="inconclusive", message=message, agree_through_step=row)
        )
    names, budgets = ["loss", *spread.base.shapes], spread.budgets[row]
    worst_first = [i for i in np.argsort(-shares[row], kind="stable") if i]
    tensors = [
        TensorState(names[i], float(distances[row, i]), float(budgets[i]), bool(shares[row, i] > 1))
        for i in worst_first
    ]
    if shares[row, 0] > 1:
        value = WrongValue("loss", finding.losses[row], float(spread.base.losses[row]), budgets[0])
        finding = wrong_value(finding, Divergence(row + 1, "loss"), value)
        return Judgement(finding, shares, None, "forward pass", tensors)
    wrong = listing(tensor.name for tensor in tensors if tensor.wrong)
    right = listing(tensor.name for tensor in tensors if not tensor.wrong) or "none"
    message = f"Wrong, worst first: {wrong}. Still right: {right}."
    return Judgement(
        mismatch(finding, Divergence(row + 1, tensors[0].name), message),
        shares,
        None,
        "update",
        tensors,
    )

"""The two gates of any model: its logic in float64, and then its precision as it is written."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from lockstep.checking.comparison import Comparison
from lockstep.checking.measured import lengths
from lockstep.checking.measured.accuracy import at_hand, compare_accuracy
from lockstep.checking.measured.budget import NO_RESPONSE, IrreproducibleError
from lockstep.checking.measured.examination import Amend, Examination, examined
from lockstep.checking.measured.large_models import Widened, mismatch_by_a_short_way
from lockstep.checking.measured.narrowing import Narrowing, judged_format
from lockstep.checking.measured.reference import Reference
from lockstep.checking.measured.side_by_side import SideBySide, port_run
from lockstep.checking.measured.widening import NotWidenedError, examine_widened, take_an_inquiry
from lockstep.checking.power import Power
from lockstep.checking.precision import computed_in
from lockstep.findings import Divergence, Finding, Inconclusive, Mismatch, Verdict
from lockstep.recording.formats import FLOAT32, FLOAT64, Format
from lockstep.recording.pins import Pins
from lockstep.recording.values import Recording
from lockstep.results import Gate, Outcome
from lockstep.running.subjects import Subject
from lockstep.storage.recordings import Stored

OUTCOMES: dict[Verdict, Outcome] = {
    "match": "passed",
    "mismatch": "failed",
    "inconclusive": "inconclusive",
    "error": "inconclusive",
}
BOTH_IN_FLOAT64 = "both sides compute in float64 as they are written"


@dataclass(frozen=True, eq=False)
class Gated:
    deciding: Examination
    reference: Reference
    port: Recording
    """Both as they are written."""
    gates: dict[str, Gate]
    narrowing: Narrowing | None = None

    @property
    def shows_logic(self) -> bool:
        """False where the deciding examination shows only what the widened runs could not."""
        both_ran = all(gate.outcome != "not run" for gate in self.gates.values())
        return self.deciding.reference.is_widened or not both_ran


def examine(
    port: Subject | Recording,
    reference: Reference,
    pins_path: Path,
    dtype: str | None,
    amend: Amend,
) -> Gated:
    with port_run(port, reference, pins_path) as (run, pins):
        format = judged_format(reference.plain, run, dtype)
        as_written = partial(_as_written, run, reference, pins, format, amend)
        widened = partial(examine_widened, port, pins_path.with_suffix(".wide"), amend)
        may_trace = take_an_inquiry(port, run, reference)
        try:
            wide, reason = _logic(widened, run, reference, format, may_trace)
            deciding, gates = (
                _in_turn(wide, as_written, format) if wide else _alone(as_written(None), reason)
            )
        except IrreproducibleError as error:
            doubt = Finding(Inconclusive(), str(error))
            return Gated(
                Examination(reference, run, None, doubt, reference.plain), reference, run, {}
            )
    gated = Gated(deciding, reference, run, gates, Narrowing.find(reference, run, format, dtype))
    return _in_view_of_formats(gated, format)


def _logic(
    widened: Widened, run: Recording, reference: Reference, format: Format, may_trace: bool
) -> tuple[Examination | None, str]:
    """The first gate's examination, or else the reason that there is none."""
    if not len(run):
        return None, "the port took no step"
    if computed_in(reference.plain) == computed_in(run) == FLOAT64:
        return None, BOTH_IN_FLOAT64
    try:
        mismatch = mismatch_by_a_short_way(widened, run, reference, format, may_trace)
        return mismatch or widened(run, reference, None), ""
    except NotWidenedError as error:
        return None, str(error)


def _as_written(
    run: Recording,
    reference: Reference,
    pins: Pins | None,
    format: Format,
    amend: Amend,
    wide: Examination | None,
) -> Examination:
    """After the first gate, only the steps that it has passed are judged."""
    same_gradients, judges_loss = None, True
    if wide and wide.comparison:
        steps, judges_loss = _steps_passed(wide), wide.comparison.judges_loss
        turns = lengths.gradient_turns(wide.base, wide.port, steps)
        same_gradients = np.nan_to_num(turns).max(axis=0) < lengths.PARALLEL
        run, reference = run.stopped_after(steps), reference.stopped_after(steps)
    widened = wide.base if wide and computed_in(reference.plain).bits == format.bits else None

    def examined_by(compare: Callable[[SideBySide], Comparison], pins: Pins | None) -> Examination:
        def compared(runs: SideBySide) -> Comparison:
            return compare(runs) if judges_loss else compare(runs).without_loss()

        return examined(SideBySide.of(run, reference, pins), compared, amend)

    if widened and format == FLOAT32 and not isinstance(reference.subject, Stored):
        # Pins only keep rounding from growing. Where it has not grown, they need not cost a run.
        free = examined_by(lambda runs: runs.compared(runs.budget(at_hand(widened))), None)
        if free.finding.verdict != "mismatch":
            return free
    return examined_by(lambda runs: compare_accuracy(runs, format, widened, same_gradients), pins)


def _steps_passed(examination: Examination) -> int:
    where = examination.finding.first_divergence
    return min(where.step - 1, len(examination.port)) if where else len(examination.port)


def _alone(as_written: Examination, reason: str) -> tuple[Examination, dict[str, Gate]]:
    """With no widened runs, the one comparison must have the power for a match by itself."""
    gates = Gate("not run", reason=reason), _gate(as_written)
    logic, precision = reversed(gates) if reason == BOTH_IN_FLOAT64 else gates
    return as_written, {"logic": logic, "precision": precision}


def _in_turn(
    wide: Examination, as_written: Callable[[Examination], Examination], format: Format
) -> tuple[Examination, dict[str, Gate]]:
    """The earlier failure decides. The second gate need only find nothing wrong."""
    logic = _gate(wide)
    wide = replace(wide, finding=replace(wide.finding, judged_as=format.name))
    if not _steps_passed(wide):
        return wide, {
            "logic": logic,
            "precision": Gate("not run", reason="the sides part at once in float64"),
        }
    narrow = as_written(wide)
    precision, doubt = _gate(narrow), narrow.comparison and narrow.comparison.doubt
    if narrow.finding.verdict == "inconclusive" and doubt in ("", NO_RESPONSE):
        precision = replace(precision, outcome="passed", through_step=len(narrow.port))
    gates = {"logic": logic, "precision": precision}
    is_in_doubt = precision.outcome == "inconclusive" and logic.outcome == "passed"
    if precision.outcome == "failed" or is_in_doubt:
        return narrow, gates
    used = max(own.tolerance_used or 0 for own in gates.values())
    return replace(wide, finding=replace(wide.finding, tolerance_used=used)), gates


def _gate(examination: Examination) -> Gate:
    finding, comparison = examination.finding, examination.comparison
    gate = Gate(OUTCOMES[finding.verdict], finding.agree_through_step, finding.tolerance_used)
    if comparison is None or not len(comparison) or finding.verdict == "mismatch":
        return gate
    learning = [
        tensor.kind == "parameter" and moves.any()
        for tensor, moves in zip(comparison.tensors, comparison.step.movement.T[1:], strict=True)
    ]
    in_updates = Power.of([comparison]).least.min(axis=0)[learning]
    gradients = comparison.gradients
    turns = gradients.budget.min(axis=0)[1:][learning] if gradients else np.empty(0)
    return replace(
        gate, update_power=_median_power(in_updates), gradient_power=_median_power(turns)
    )


def _median_power(powers: ArrayLike) -> float | None:
    """None if the median tensor could be wrong by as much as its whole size."""
    median = np.median(np.asarray(powers, float)) if np.size(powers) else np.inf
    return float(median) if median < 1 else None


def _in_view_of_formats(gated: Gated, format: Format) -> Gated:
    """A port that is narrower than it may be is wrong, even where its steps do not show it."""
    finding, narrowing, gates = gated.deciding.finding, gated.narrowing, gated.gates
    if narrowing and narrowing.is_certain and finding.verdict in ("match", "inconclusive"):
        evidence = Mismatch(Divergence(1, narrowing.quantity))
        finding = Finding(evidence, judged_as=finding.judged_as)
        gates = gates | {"precision": Gate("failed")}
    if not gated.shows_logic and format.bits < FLOAT32.bits:  # the loss is too coarse to tell
        finding = finding.with_evidence(fault_in=None)
    return replace(gated, deciding=replace(gated.deciding, finding=finding), gates=gates)

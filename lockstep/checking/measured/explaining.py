"""From a mismatch to its place and its causes."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from lockstep.checking.causes import IN_SETTINGS, MAY_BE_A_PENALTY, OF_THEIR_OWN
from lockstep.checking.judge import wrong_forward_pass
from lockstep.checking.locating.places import first_in
from lockstep.checking.measured import modes
from lockstep.checking.measured.circumstances import only_with
from lockstep.checking.measured.gates import Gated
from lockstep.checking.measured.inquiry import Inquired, inquire
from lockstep.checking.measured.naming import at_the_place, causes_of
from lockstep.checking.measured.observations import observations
from lockstep.checking.measured.whereabouts import Whereabouts
from lockstep.checking.precision import computed_in
from lockstep.findings import Diagnosis, Finding, Inconclusive, Location
from lockstep.recording.formats import FLOAT32
from lockstep.recording.plan import Plan
from lockstep.recording.samples import Inquiry
from lockstep.running.subjects import Subject

IN_NO_OPERATION = {"initial-values", "loss-after-update"}
"""These change the first loss, though the model computes what it should."""
ROUNDED_TABLE = (
    "In float64 the sides differ slightly from a table on, at {}. One side may only compute it in "
    "NumPy's float32, which Lockstep cannot widen. Compute it in float64, and cast it last."
)


def explained(gated: Gated, port: Subject | None, pins_path: Path) -> Finding:
    """`port` is as it is written. A saved run has none."""
    examination = gated.deciding
    finding, comparison = examination.finding, examination.comparison
    if finding.verdict != "mismatch" or comparison is None:
        return finding
    if port and (location := _where_narrowed(gated, port)):
        diagnoses = causes_of(gated, None, None)
        return finding.with_evidence(
            diagnoses=diagnoses, fault_in="forward pass", location=location
        )
    port = port.widened() if port and examination.reference.is_widened else port
    row = finding.agree_through_step
    is_a_step = finding.fault_in == "forward pass" or (comparison.shares[row : row + 1] > 1).any()
    inquired = None
    if port and is_a_step and finding.fault_in != "logging":
        inquired = inquire(examination, port, gated.reference.start, pins_path)
    with np.errstate(all="ignore"):
        if port and inquired:
            return _in_view_of(inquired, gated, port, pins_path)
        return _without_a_place(finding.with_evidence(diagnoses=causes_of(gated, port, None)))


def _where_narrowed(gated: Gated, port: Subject) -> Location | None:
    """For a port whose only fault is arithmetic that it was not allowed."""
    narrowing = gated.narrowing
    if not narrowing or narrowing.is_allowed or gated.gates["logic"].outcome != "passed":
        return None
    trace = port.record(Plan(1, inquiry=Inquiry(1, []))).trace
    return first_in(narrowing.format, trace) if trace else None


def _in_view_of(inquired: Inquired, gated: Gated, port: Subject, pins_path: Path) -> Finding:
    finding, where = gated.deciding.finding, Whereabouts(inquired)
    if circumstance := only_with(inquired, port):
        return finding.with_evidence(only_with=circumstance)
    # In float32, the runs as written have shown whether widening made the difference.
    is_narrow = computed_in(gated.port).bits < FLOAT32.bits
    if is_narrow and gated.deciding.reference.is_widened and (place := where.rounded_table()):
        message = ROUNDED_TABLE.format(f"{place.file}:{place.line}")
        return Finding(Inconclusive(), message, judged_as=finding.judged_as)

    finding = finding.with_evidence(diagnoses=causes_of(gated, port, where))
    if not IN_NO_OPERATION.intersection(finding.causes) and (placed := where.in_a_pass()):
        elsewhere = _apart_from_the_place(where)
        diagnoses = [replace(own, is_second_fault=own.id in elsewhere) for own in finding.diagnoses]
        finding = finding.with_evidence(fault_in=placed[0], location=placed[1], diagnoses=diagnoses)
    elif where.loss_is_wrong:
        finding = _without_a_place(finding)
    else:
        finding = _after_the_forward_pass(finding, where)
    is_forward = where.loss_is_wrong or where.layers_may_differ
    later = (_later_mode if is_forward else _in_a_later_pass)(inquired, port, pins_path)
    later = [replace(own, is_second_fault=True) for own in later if own.id not in finding.causes]
    return finding.with_evidence(diagnoses=[*finding.diagnoses, *later])


def _apart_from_the_place(where: Whereabouts) -> set[str]:
    """The causes that are a second fault, beside one in a pass."""
    show_gradients = all(side.has_gradients for side in where.inquired.seen)
    may_have_penalty = not show_gradients or where.gradients.penalties.any()
    in_the_loss = MAY_BE_A_PENALTY if may_have_penalty else set()
    return OF_THEIR_OWN - in_the_loss - {own.id for own in at_the_place(where)}


def _without_a_place(finding: Finding) -> Finding:
    is_elsewhere = {*IN_NO_OPERATION, "loss-scale"}.intersection(finding.causes)
    if finding.fault_in == "forward pass" and is_elsewhere:
        return finding.with_evidence(fault_in=None)
    return finding


def _after_the_forward_pass(finding: Finding, where: Whereabouts) -> Finding:
    """Where neither a cause nor the judge says so, the loss was not judged and may be to blame."""
    if not finding.diagnoses:
        finding = finding.with_evidence(observations=list(observations(where.inquired)))
        if where.gradients.differ or not finding.fault_in:
            return finding.with_evidence(fault_in=finding.fault_in and "backward pass")
    location = where.in_the_update(blames_settings=bool(IN_SETTINGS.intersection(finding.causes)))
    return finding.with_evidence(fault_in="update", location=location)


def _in_a_later_pass(first: Inquired, port: Subject, pins_path: Path) -> list[Diagnosis]:
    """After a wrong gradient or update, a pinned run may show a wrong loss at equal parameters."""
    assert first.examination.comparison
    is_wrong = first.examination.comparison.shares[: first.equal_steps, 0] > 1
    if not is_wrong.any():
        return []
    inquired = _inquired_at(int(np.argmax(is_wrong)), first, port, pins_path)
    return list(at_the_place(Whereabouts(inquired))) if inquired else []


def _later_mode(first: Inquired, port: Subject, pins_path: Path) -> list[Diagnosis]:
    """Behind a wrong forward pass, running statistics still show a later change of mode."""
    row = modes.row_of_a_later_rest(first)
    inquired = None if row is None else _inquired_at(row, first, port, pins_path)
    return list(modes.in_all_layers(inquired)) if inquired else []


def _inquired_at(row: int, first: Inquired, port: Subject, pins_path: Path) -> Inquired | None:
    examination = replace(first.examination, finding=wrong_forward_pass(row))
    return inquire(examination, port, first.start, pins_path)

"""From a mismatch to its place and its causes."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from lockstep.checking.causes import IN_SETTINGS, against_reference, both_sides
from lockstep.checking.locating.places import in_the_port
from lockstep.checking.measured import in_passes
from lockstep.checking.measured.gates import Gated
from lockstep.checking.measured.inquiry import Inquired, inquire
from lockstep.checking.measured.mistakes import in_first_steps
from lockstep.checking.measured.observations import observations
from lockstep.checking.measured.optimizers.differences import differences
from lockstep.checking.measured.optimizers.sides import identify_both
from lockstep.checking.measured.randomness import other_rates
from lockstep.checking.measured.statistics import in_statistics
from lockstep.checking.measured.suspect import Suspect
from lockstep.checking.measured.whereabouts import Whereabouts
from lockstep.checking.precision import computed_in
from lockstep.recording.formats import FLOAT32
from lockstep.recording.plan import Plan
from lockstep.results import Diagnosis, Divergence, Finding, Inconclusive, Mismatch
from lockstep.running.subjects import Generator, LiveScript, Subject

NOT_IN_THE_FORWARD_PASS = {"initial-values", "loss-after-update", "loss-scale"}
"""These change the first loss, though the model computes what it should."""
ALSO_EXPLAINS = {"eval-mode": "dropout-rate", "schedule": "frozen-parameter"}
"""The second is then only how the first looks."""


def explained(gated: Gated, port: Subject | None, pins_path: Path) -> Finding:
    """`port` is as it is written. A saved run has none."""
    examination = gated.deciding
    finding, comparison = examination.finding, examination.comparison
    if finding.verdict != "mismatch" or comparison is None:
        return finding
    port = port.widened() if port and examination.reference.is_widened else port
    inquired, row = None, finding.agree_through_step
    is_a_step = finding.fault_in == "forward pass" or (comparison.shares[row : row + 1] > 1).any()
    if port and is_a_step and finding.fault_in != "logging":
        inquired = inquire(examination, port, gated.reference.start, pins_path)
    with np.errstate(all="ignore"):
        if port and inquired and (only_with := _only_with(inquired, port)):
            return finding.with_evidence(only_with=only_with)
        where = Whereabouts(inquired) if inquired else None
        is_narrow = computed_in(gated.port).bits < FLOAT32.bits
        if where and is_narrow and examination.reference.is_widened and where.is_rounded_table:
            return _rounded_table(finding, where)
        finding = _with_causes(gated, port, where)
        if port and where and finding.fault_in == "update":
            later = _in_a_later_pass(where.inquired, port, pins_path)
            finding = finding.with_evidence(diagnoses=[*finding.diagnoses, *later])
    return finding


def _in_a_later_pass(first: Inquired, port: Subject, pins_path: Path) -> list[Diagnosis]:
    """After a wrong update, a pinned run may still have a wrong loss at equal parameters."""
    examination = first.examination
    assert examination.comparison
    is_wrong = examination.comparison.shares[: first.equal_steps, 0] > 1
    if not is_wrong.any():
        return []
    row = int(np.argmax(is_wrong))
    later = Finding(Mismatch(Divergence(row + 1, "loss"), fault_in="forward pass"), "", row)
    inquired = inquire(replace(examination, finding=later), port, first.start, pins_path)
    where = Whereabouts(inquired) if inquired else None
    if not (where and where.search and where.parting):
        return []
    return list(in_passes.at_the_parting(where.inquired, where.search, where.parting))


def _rounded_table(finding: Finding, where: Whereabouts) -> Finding:
    """In float32, the runs as written would have shown whether widening has made this."""
    assert where.search and where.parting
    place = where.search.location(where.parting).port
    assert place
    message = (
        f"In float64 the sides differ slightly from a table on, at {place.file}:{place.line}. One "
        "side may only compute it in NumPy's float32, which Lockstep cannot widen. Compute it in "
        "float64, and cast it last."
    )
    return Finding(Inconclusive(), message, judged_as=finding.judged_as)


def _with_causes(gated: Gated, port: Subject | None, where: Whereabouts | None) -> Finding:
    examination, narrowing = gated.deciding, gated.narrowing
    finding = examination.finding
    found: list[Diagnosis] = []
    # As written, a narrower port would pass for almost any other mistake.
    is_readable = gated.shows_logic and (examination.reference.is_widened or not narrowing)
    if where and is_readable and where.inquired.format.bits >= FLOAT32.bits:
        found += _from_inquiry(where)
    if dropout := other_rates(examination.base, examination.port):
        found.append(dropout)
    elif is_readable and examination.comparison and examination.port.head and finding.tensors:
        generator = port if isinstance(port, Generator) else None
        suspect = Suspect(
            examination.port, generator, examination.reference, examination.comparison
        )
        found = _merged(list(in_first_steps(suspect)), found)
    if narrowing and not (narrowing.is_allowed and gated.gates["precision"].outcome != "failed"):
        found.append(narrowing.diagnosis)
    if finding.fault_in == "logging" and not found:
        found.append(against_reference("loss-logging"))

    ids = [own.id for own in found]
    shown = [id for id in dict.fromkeys(ids) if id not in map(ALSO_EXPLAINS.get, ids)]
    finding = finding.with_evidence(diagnoses=[found[ids.index(id)] for id in shown])
    is_placed = where and where.parting and "initial-values" not in ids
    if finding.fault_in == "forward pass" and NOT_IN_THE_FORWARD_PASS & {*ids} and not is_placed:
        return finding.with_evidence(fault_in=None)
    return _located(finding, where) if where else finding


def _merged(quick: list[Diagnosis], replayed: list[Diagnosis]) -> list[Diagnosis]:
    """The first steps alone can take one of the optimizer's mistakes for another."""
    in_the_optimizer = {"learning-rate", "decay-strength", "stale-gradient"}
    return [*(own for own in quick if not (replayed and own.id in in_the_optimizer)), *replayed]


def _from_inquiry(where: Whereabouts) -> Iterator[Diagnosis]:
    inquired, gradients = where.inquired, where.gradients
    if where.search and where.parting:
        yield from in_passes.at_the_parting(inquired, where.search, where.parting)
    if where.loss_is_wrong:
        yield from in_passes.scaled_loss(inquired)
    if _broadcasting(where) is not None:
        yield against_reference("broadcast")
    for keeps, side in enumerate(reversed(inquired.seen)):
        if gradients.is_kept_by(side):
            said = "keeps its gradients", "clears them"
            yield against_reference(
                "stale-gradient", both_sides(*(reversed(said) if keeps else said))
            )
    # Another side's gradients are its own only as long as the passes agree.
    equal_steps = inquired.row if where.loss_is_wrong or where.parting else inquired.equal_steps
    if optimizers := identify_both(*inquired.seen, equal_steps):
        names = [tensor.name for tensor in inquired.tensors]
        yield from differences(*optimizers, names, gradients.penalties)
    yield from in_statistics(inquired)


def _broadcasting(where: Whereabouts) -> int | None:
    own, true = where.inquired.port.trace, where.inquired.reference.trace
    if not (own and where.loss_is_wrong) or (true and in_passes.broadcasting(true) is not None):
        return None
    if (place := in_passes.broadcasting(own)) is None:
        return None
    true_loss = where.inquired.reference.losses[where.inquired.row]
    is_the_parting = where.parting is not None and where.parting.port == place
    return place if is_the_parting or in_passes.is_right_if_aligned(own, place, true_loss) else None


def _located(finding: Finding, where: Whereabouts) -> Finding:
    trace = where.inquired.port.trace
    if where.search and where.parting:
        stage = where.parting.fault_in
        return finding.with_evidence(fault_in=stage, location=where.search.location(where.parting))
    if trace and (place := _broadcasting(where)) is not None:
        return finding.with_evidence(location=in_the_port(trace.values[place].operation))
    if where.loss_is_wrong:
        return finding
    if not finding.diagnoses:
        finding = finding.with_evidence(observations=list(observations(where.inquired)))
    gaps = where.gradients.gaps  # a tensor that no optimizer holds shows no gradient
    if gaps[np.isfinite(gaps)].max(initial=0) > where.gradients.same and not finding.diagnoses:
        return finding.with_evidence(fault_in=finding.fault_in and "backward pass")
    location = where.in_the_update(blames_settings=bool(IN_SETTINGS.intersection(finding.causes)))
    is_known = finding.fault_in or finding.diagnoses
    return finding.with_evidence(fault_in="update", location=location) if is_known else finding


def _only_with(inquired: Inquired, port: Subject) -> str | None:
    """What the fault needs in order to show. The inquiry's runs were not compiled."""
    examination = inquired.examination
    if inquired.agree(inquired.reference, inquired.port):
        runs = {
            "port": (inquired.port, examination.port),
            "reference": (inquired.reference, examination.base),
        }
        for side, (again, first) in runs.items():
            if again.trace and again.trace.was_compiled and not inquired.agree(first, again):
                return f"the {side} compiled"
    device = examination.port.device
    if isinstance(port, Generator | LiveScript) and device not in (
        None,
        "cpu",
        examination.base.device,
    ):
        on_cpu = port.on_cpu().record(Plan(inquired.step))
        if on_cpu.device == "cpu" and inquired.agree(examination.base, on_cpu):
            return f"the port on {device}"
    return None

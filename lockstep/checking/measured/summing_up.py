"""From an examination of any model to the result that users see."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from lockstep.checking.measured import lengths
from lockstep.checking.measured.examination import Examination
from lockstep.checking.measured.gates import Gated
from lockstep.checking.runs import right_by_definition, shown_run
from lockstep.findings import Finding, TensorState
from lockstep.recording.values import Recording
from lockstep.results import Gate, Result, Run
from lockstep_spec import Array


def result_of(finding: Finding, remarks: Iterable[str], gated: Gated) -> Result:
    deciding = gated.deciding
    message = " ".join([finding.message, *remarks]).strip()
    finding = replace(finding, message=message, tensors=_with_gradients(finding, deciding))
    step = finding.first_divergence.step if finding.first_divergence else 1

    def shown(name: str, own: Finding, run: Recording) -> Run:
        comparison = deciding.comparison if name == "port" else None
        plain = shown_run(name, own, run, lengths.sizes(run)[:, 1:], comparison)
        return replace(
            plain,
            losses=plain.losses if run.shows_loss else [np.nan] * len(run),
            optimizers=next(iter(run.optimizers[step - 1 :]), []),
        )

    plain, is_widened = gated.reference.plain, deciding.reference.is_widened
    return Result(
        **vars(finding),
        runs={
            "port": shown("port", finding, gated.port),
            "reference": shown("reference", right_by_definition(plain), plain),
        },
        method="pinned" if deciding.pinned else "widened" if is_widened else "free",
        gates={name: _as_it_counts(gate, finding) for name, gate in gated.gates.items()},
        stopped_at_step=len(plain) if gated.reference.stops_early else None,
        tensor_shares=_shares(deciding),
        parameter_names=[f"‖{name}‖" for name in plain.shapes],
    )


def _shares(examination: Examination) -> dict[str, Array]:
    if not examination.comparison:
        return {}
    return dict(zip(examination.base.shapes, examination.comparison.shares.T[1:], strict=True))


def _as_it_counts(gate: Gate, finding: Finding) -> Gate:
    """A failure that other random numbers or a wrong pairing could have made is none."""
    is_excused = gate.outcome == "failed" and finding.verdict != "mismatch"
    return replace(gate, outcome="inconclusive") if is_excused else gate


def _with_gradients(finding: Finding, examination: Examination) -> list[TensorState]:
    """At the first wrong step, how far apart the gradients were that the optimizers got."""
    if finding.verdict != "mismatch":
        return finding.tensors
    gaps = lengths.gradient_gaps(examination.base, examination.port, finding.agree_through_step)
    return [replace(tensor, gradient_gap=gaps.get(tensor.name)) for tensor in finding.tensors]

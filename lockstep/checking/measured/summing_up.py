"""From an examination of any model to the result that users see."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from lockstep.checking.measured import lengths
from lockstep.checking.measured.examination import Examination
from lockstep.checking.runs import right_by_definition, shown_run
from lockstep.recording.values import Recording
from lockstep.results import Finding, Result, Run, TensorState


def result_of(
    finding: Finding,
    remarks: Iterable[str],
    as_written: Examination,
    wide: Examination | None = None,
) -> Result:
    deciding = wide or as_written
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

    plain = as_written.reference.plain
    return Result(
        **vars(finding),
        runs={
            "port": shown("port", finding, as_written.port),
            "reference": shown("reference", right_by_definition(plain), plain),
        },
        method="widened" if wide else "pinned" if deciding.pinned else "free",
        parameter_names=[f"‖{name}‖" for name in plain.shapes],
    )


def _with_gradients(finding: Finding, examination: Examination) -> list[TensorState]:
    """At the first wrong step, how far apart the gradients were that the optimizers got."""
    row, runs = finding.agree_through_step, (examination.port, examination.base)
    tables = [run.gradients for run in runs if run.gradients is not None and row < len(run)]
    if finding.verdict != "mismatch" or len(tables) < len(runs):
        return finding.tensors
    own, true = (table[row] for table in tables)
    spans = zip(examination.base.shapes, examination.base.spans[1:], strict=True)
    with np.errstate(all="ignore"):
        gaps = {k: np.linalg.norm((own - true)[at]) / np.linalg.norm(true[at]) for k, at in spans}
    known = {name: float(gap) for name, gap in gaps.items() if np.isfinite(gap)}
    return [replace(tensor, gradient_gap=known.get(tensor.name)) for tensor in finding.tensors]

"""A second comparison in float64, for code that follows its problem's dtype.

Rounding starts 2²⁹ times smaller there, so a run that float32 could not follow keeps its power.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from lockstep.checking.measured.examination import Examination
from lockstep.checking.measured.reference import Reference
from lockstep.checking.measured.trials import as_reference, in_parts
from lockstep.checking.power import Power
from lockstep.checking.precision import held_in
from lockstep.recording.formats import FLOAT32, FLOAT64
from lockstep.recording.trees import with_arrays
from lockstep.results import Finding, TensorState
from lockstep.running.subjects import Generator
from lockstep_spec import Array, WorkerError

WEAK_POWER = 0.01
"""A run that would let a rate 1% off pass is worth running again."""
FLOAT32_CONSTANTS = 1e-3
"""Code that is written for float32 may round its constants to it, and Adam magnifies that.

So a smaller difference in an update is no fault here, and no finer power is claimed.
"""


def widened(
    port: Generator,
    narrow: Examination,
    examine: Callable[[Generator, Reference, str], Examination],
) -> Examination | None:
    """The examination in float64, if the one as written is weak and this one shows more."""
    finding, reference = narrow.finding, narrow.reference
    weak = (finding.power or 0) > WEAK_POWER
    if narrow.comparison is None or narrow.comparison.doubt or reference.format != FLOAT32:
        return None
    if not (weak or (finding.verdict == "inconclusive" and finding.tensors)):
        return None
    known, steps = reference.subject, len(reference.plain)
    assert isinstance(known, Generator)
    problem, recipe = (
        with_arrays(known.problem, _in_float64),
        replace(known.recipe, dtype="float64"),
    )
    try:
        wide = as_reference(replace(known, problem=problem, recipe=recipe, parts={}), steps)
        wide = in_parts(wide, known.parts)
        if wide.format != FLOAT64 or len(wide.plain) != steps:
            return None
        again = examine(replace(port, problem=problem, recipe=recipe), wide, "float64")
    except WorkerError:  # the code is written for float32 alone
        return None
    if held_in([again.port]) != FLOAT64 or not _shows_more(again, finding):
        return None
    # A fault that is there from the first step shows in float32 too, where that is finer.
    as_written = Power.of([narrow.comparison]).from_each_step[0].tolist()
    from_start = dict(zip(reference.plain.shapes, as_written, strict=True))
    tensors = [_as_claimed(own, from_start.get(own.name, np.nan)) for own in again.finding.tensors]
    wider = replace(again.finding, tensors=tensors, judged_as=finding.judged_as)
    if wider.verdict == "match":
        reach = f"ends at step {finding.power_through_step:,}"
        reach = f"is {finding.power:.1e}" if finding.power else reach
        wider = replace(wider, message=f"For a fault in float32 code alone, the power {reach}.")
    return replace(again, finding=wider)


def _shows_more(wide: Examination, narrow: Finding) -> bool:
    finding, comparison = wide.finding, wide.comparison
    if comparison is None or finding.verdict == "error":
        return False
    if finding.verdict != "mismatch":
        return (finding.power_through_step or 0, -(finding.power or 0)) > (
            narrow.power_through_step or 0,
            -(narrow.power or 0),
        )
    row = finding.agree_through_step
    # If the first losses differ, some of the arithmetic has stayed in float32.
    if row >= len(comparison) or comparison.shares[0, 0] > 1:
        return False
    sizes = np.append(np.abs(comparison.expected[row, 0]), comparison.step.movement[row, 1:])
    is_large = comparison.step.distance[row] > FLOAT32_CONSTANTS * sizes
    return bool((is_large & (comparison.shares[row] > 1)).any())


def _as_claimed(tensor: TensorState, from_start_as_written: float) -> TensorState:
    if tensor.power is None or tensor.power_from_start is None:
        return tensor
    from_start = max(tensor.power_from_start, FLOAT32_CONSTANTS)
    return replace(
        tensor,
        power=max(tensor.power, FLOAT32_CONSTANTS),
        power_from_start=float(np.fmin(from_start, from_start_as_written)),
    )


def _in_float64(values: Array) -> Array:
    return values.astype(float) if values.dtype == np.float32 else values

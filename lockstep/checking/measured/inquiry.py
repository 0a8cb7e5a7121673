"""After a mismatch: both sides once more, with the wrong step traced and every update sampled."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from lockstep.checking.comparison import rows_before
from lockstep.checking.measured import lengths
from lockstep.checking.measured.examination import Examination
from lockstep.checking.measured.optimizers.sides import Seen
from lockstep.checking.measured.side_by_side import run_again
from lockstep.recording.formats import FLOAT64, Format
from lockstep.recording.samples import LEAST_STEPS, STEPS_BEYOND, Inquiry, places_in, sampled
from lockstep.recording.values import Quantity, Recording, Samples
from lockstep.running.subjects import Subject
from lockstep_spec import Array

MOST_STEPS = 10_000
TENSORS_WHOLE = 3
SAME_VALUES = 1e4  # units of round-off


@dataclass(frozen=True, eq=False)
class Inquired:
    examination: Examination
    step: int
    port: Recording
    reference: Recording
    start: dict[str, Array]

    @property
    def row(self) -> int:
        return self.step - 1

    @property
    def tensors(self) -> list[Quantity]:
        return self.examination.base.tensors

    @property
    def format(self) -> Format:
        assert self.examination.comparison
        is_widened = self.examination.reference.is_widened
        return FLOAT64 if is_widened else self.examination.comparison.format

    @cached_property
    def seen(self) -> tuple[Seen, Seen]:
        """The port's, and the reference's."""
        sizes = np.array(list(map(len, places_in(self.tensors))))
        is_parameter = np.array([tensor.kind == "parameter" for tensor in self.tensors])
        own, true = (
            Seen(self._samples_of(run), run.optimizers, sizes, is_parameter, self.format)
            for run in (self.port, self.reference)
        )
        return own, true

    @cached_property
    def equal_steps(self) -> int:
        """How many of the first steps both sides began at equal parameters."""
        steps = min(len(self.port), len(self.reference))
        own, true = (side.given.until(steps) for side in self.seen)
        most = SAME_VALUES * self.format.unit * true.length(true.before)
        differs = (true.length(own.before - true.before) > most)[:, self.seen[0].is_parameter]
        return rows_before(differs.any(axis=1))

    @cached_property
    def wrong(self) -> Array:
        """Marks the quantities whose step was wrong in the verdict: the loss, and each tensor."""
        assert self.examination.comparison
        return self.examination.comparison.step.shares()[self.row] > 1

    def agree(self, one: Recording, other: Recording) -> bool:
        """Whether two runs take the wrong step alike, in all that was wrong in it."""
        assert self.examination.comparison
        apart = lengths.apart(one, other, steps=self.step).step[self.row]
        budget = self.examination.comparison.step.budget[self.row]
        return bool(self.wrong.any() and (apart <= budget)[self.wrong].all())

    def _samples_of(self, run: Recording) -> Samples:
        assert run.samples
        before = np.vstack([sampled(self.tensors, self.start), run.samples.before[1:]])
        whole = self.start if self.step == 1 else run.samples.whole_before
        return replace(run.samples, before=before, whole_before=whole)


def inquire(
    examination: Examination, port: Subject, start: dict[str, Array], pins_path: Path
) -> Inquired | None:
    """None if a side did not come as far again. `port` is as it was examined."""
    finding, reference = examination.finding, examination.reference
    step = finding.agree_through_step + 1
    if step > MOST_STEPS:
        return None
    wrong = [tensor.name for tensor in finding.tensors if tensor.wrong]
    if (asked := examination.inquiry) and asked.step == step and set(asked.whole) <= set(wrong):
        return Inquired(examination, step, examination.port, examination.base, start)
    wrong = wrong[:TENSORS_WHOLE]
    steps = min(max(LEAST_STEPS, step + STEPS_BEYOND), len(examination.port))
    first = examination.port, examination.base
    if step < steps and all(run.samples and len(run.samples.after) == steps for run in first):
        brief = run_again(port, reference, pins_path, step, Inquiry(step, wrong))
        if all(is_traced_as_it_runs(run) and len(run) == step for run in brief):
            own, true = map(_with_its_step, first, brief)
            return Inquired(examination, step, own, true, start)
    for traces in True, False:  # code that cannot be traced may still show its optimizer's faults
        own, true = run_again(port, reference, pins_path, steps, Inquiry(step, wrong, traces))
        if all(run.samples and len(run) >= step for run in (own, true)):
            return Inquired(examination, step, own, true, start)
    return None


def is_traced_as_it_runs(run: Recording) -> bool:
    """Compiled code is traced eagerly, and may then take other steps."""
    return run.trace is not None and not run.trace.was_compiled


def _with_its_step(run: Recording, traced: Recording) -> Recording:
    assert run.samples
    assert traced.samples
    before, after = traced.samples.whole_before, traced.samples.whole_after
    samples = replace(run.samples, whole_before=before, whole_after=after)
    return replace(run, samples=samples, trace=traced.trace)

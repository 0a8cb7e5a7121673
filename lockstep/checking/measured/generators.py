"""From two generators to the result of `check --reference`."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lockstep.checking.comparison import Comparison
from lockstep.checking.judge import names_of
from lockstep.checking.measured.examination import Examination
from lockstep.checking.measured.explaining import explained
from lockstep.checking.measured.gates import Gated, examine
from lockstep.checking.measured.pairing.choice import SURVEY, Choice, choose
from lockstep.checking.measured.randomness import in_view_of_randomness
from lockstep.checking.measured.reference import Reference
from lockstep.checking.measured.summing_up import result_of
from lockstep.checking.measured.suspect import VANISHING_RATE
from lockstep.checking.measured.trials import as_reference, in_parts
from lockstep.findings import Finding, Inconclusive
from lockstep.recording.parts import whole_name
from lockstep.recording.plan import Plan
from lockstep.recording.values import Recording, differing
from lockstep.results import Result
from lockstep.running.side import Side
from lockstep.running.subjects import Generator
from lockstep_spec import Array, Problem

MARK = 2.0**-3  # of a tensor's value: enough to tell many elements apart in any format


def judge_model(
    port: Side | Recording, reference: Reference, dtype: str | None
) -> tuple[Result, dict[str, Recording]]:
    """The result, and each side's run as it is written."""
    known = reference.subject
    assert isinstance(known, Generator)
    candidate = port if isinstance(port, Recording) else replace(known, side=port)
    choice, paired = None, None
    if isinstance(candidate, Generator) and (surveys := _surveys_if_needed(candidate, reference)):
        choice = choose(*surveys)
        paired = choice.shown(*surveys, copied_into=None)
        if obstacle := choice.obstacle():
            return Result(**vars(obstacle), pairing=paired), {}
        candidate = replace(candidate, pairing=choice.pairing)
        if choice.proposal.alone[0]:
            steps = len(reference.plain) if reference.stops_early else None
            reference = as_reference(replace(known, pairing=choice.pairing.of_reference()), steps)

    parts, subject = reference.plain.fused, None
    if isinstance(candidate, Generator):
        candidate = subject = replace(candidate, parts=parts)
    else:  # it has its tensors as they were when it was saved
        parts = {name: count for name, count in parts.items() if name not in candidate.shapes}
    reference = in_parts(reference, parts)
    amend = choice.with_strays if choice else lambda comparison, plain: comparison
    gated = examine(candidate, reference, known.side.scratch.path(), dtype, amend)
    gated = replace(gated, deciding=_in_context(gated.deciding, known.problem, choice))
    finding = explained(gated, subject, known.side.scratch.path())
    result = result_of(finding, _remarks(finding, gated, subject is not None, dtype), gated)
    cases = [replace(result.runs["port"], name="setup")]
    runs = {"port": gated.port, "reference": reference.plain}
    return replace(result, recipe=known.recipe, cases=cases, pairing=paired), runs


def _in_context(examination: Examination, problem: Problem, choice: Choice | None) -> Examination:
    examination = in_view_of_randomness(examination)
    if (comparison := examination.comparison) is not None:
        finding, reference = examination.finding, examination.reference
        finding = _in_view_of_the_start(finding, comparison, reference, problem)
        examination = replace(examination, finding=finding)
    return choice.unless_a_guess(examination) if choice else examination


def _surveys_if_needed(port: Generator, reference: Reference) -> tuple[Recording, Recording] | None:
    """A port needs no pairing if its first step has the reference's names and layouts."""
    first, plain = port.record(Plan(1, head=1)), reference.plain
    if not first.head:
        return None  # its whole run will show why
    if not (differing(first.shapes, plain.shapes) or differing(plain.shapes, first.shapes)):
        pairs = zip(first.head[0], plain.head[0], strict=True)
        if not any(_may_be_rearranged(*(own.reshape(-1) for own in pair)) for pair in pairs):
            return None
    # At a vanishing rate a generator yields its start, and marks in that tell zeros from zeros.
    marks = np.random.default_rng(0)
    start = {name: _marked(values, marks) for name, values in port.problem.start.items()}
    problem = replace(port.problem, start=start)
    recipe = replace(port.recipe, learning_rate=VANISHING_RATE)
    assert isinstance(reference.subject, Generator)
    own, other = (
        replace(side, problem=problem, recipe=recipe).record(SURVEY)
        for side in (reference.subject, port)
    )
    return (own, other) if own.head and other.head else None


def _may_be_rearranged(own: Array, true: Array) -> bool:
    """Whether two tensors are far nearer each other once both are sorted."""
    with np.errstate(all="ignore"):
        apart = np.linalg.norm(own - true)
        return bool(
            apart > np.linalg.norm(true - true.mean()) / 2
            and np.linalg.norm(np.sort(own) - np.sort(true)) < apart / 4
        )


def _marked(values: Array, marks: np.random.Generator) -> Array:
    if values.dtype.kind != "f" or values.size < 2 or (values != values.flat[0]).any():
        return values
    size = MARK * max(1, abs(values.flat[0]))
    return (values + size * marks.random(values.shape)).astype(values.dtype)


def _in_view_of_the_start(
    finding: Finding, comparison: Comparison, reference: Reference, problem: Problem
) -> Finding:
    """A wrong loss blames the forward pass only where both sides are known to hold equal values."""
    first_loss_differs = len(comparison) > 0 and comparison.shares[0, 0] > 1
    if reference.ignored_start and first_loss_differs:
        names = names_of(reference.ignored_start)
        message = (
            f"The reference ignores problem.start for {names}, and the sides' first losses differ. "
            "Have it load them from there."
        )
        return Finding(Inconclusive(), message, judged_as=finding.judged_as)
    if first_loss_differs:
        unknown = [
            t.name
            for t in comparison.tensors
            if t.kind == "parameter" and whole_name(t.name) not in problem.start
        ]
        doubt = "problem.start has no {}, so the sides may have begun apart."
    else:
        unknown = reference.never_yielded
        doubt = "The sides never yield {}, so they may have parted there."
    if unknown and finding.fault_in == "forward pass":
        message = f"{finding.message} {doubt.format(names_of(unknown))}"
        return replace(finding, message=message).with_evidence(fault_in=None)
    return finding


def _remarks(finding: Finding, gated: Gated, can_run: bool, dtype: str | None) -> Iterator[str]:
    """What the user may take for granted, but was not so."""
    reference = gated.reference
    if finding.verdict == "match" and reference.ignored_start:
        yield f"The reference ignores problem.start for {names_of(reference.ignored_start)}."
    if (
        finding.verdict == "match"
        and dtype in ("float32", "float64")
        and dtype != finding.judged_as
    ):
        yield f"The code did not follow --dtype {dtype}."
    lost_power = finding.verdict == "inconclusive" and finding.power_through_step
    if can_run and (lost_power or (finding.verdict == "match" and gated.deciding.pinned)):
        copies = sorted(reference.moving - {tensor.name for tensor in reference.pinnable})
        if copies:
            yield (
                f"The reference yields copies of {names_of(copies)}, which cannot be pinned. Its "
                "live tensors would keep more power."
            )

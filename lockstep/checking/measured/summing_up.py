"""From a port and its reference to the result of `check --reference`."""

from collections.abc import Iterator
from dataclasses import replace

from lockstep.checking.judge import names_of
from lockstep.checking.measured import lengths
from lockstep.checking.measured.examination import Examination, examine
from lockstep.checking.measured.mistakes import explained
from lockstep.checking.measured.reference import Reference
from lockstep.checking.measured.widening import widened
from lockstep.checking.runs import right_by_definition, shown_run
from lockstep.recording.values import Recording
from lockstep.results import Finding, Result
from lockstep.running.side import Side


def judge_model(
    port: Side | Recording, reference: Reference, dtype: str | None
) -> tuple[Result, Recording]:
    """The result, and the port's run as it is written."""
    side = port if isinstance(port, Side) else None
    as_written = examine(port, reference, dtype)
    wide = side and widened(side, as_written)
    deciding: Examination = wide or as_written
    finding = explained(deciding, side)
    remarks = _remarks(finding, as_written, can_run=side is not None, dtype=dtype)
    finding = replace(finding, message=" ".join([finding.message, *remarks]).strip())
    own, plain = as_written.port, reference.plain
    run = shown_run("port", finding, own, lengths.sizes(own)[:, 1:], deciding.comparison)
    standard = shown_run(
        "reference", right_by_definition(plain), plain, lengths.sizes(plain)[:, 1:]
    )
    result = Result(
        **vars(finding),
        recipe=reference.recipe,
        runs={"port": run, "reference": standard},
        cases=[replace(run, name="setup")],
        method="widened" if wide else "pinned" if as_written.pinned else "free",
        parameter_names=[f"‖{name}‖" for name in reference.plain.shapes],
    )
    return result, own


def _remarks(
    finding: Finding, as_written: Examination, can_run: bool, dtype: str | None
) -> Iterator[str]:
    """What the user may take for granted, but was not so."""
    reference = as_written.reference
    if finding.verdict == "match" and reference.ignored_start:
        yield f"The reference ignores problem.start for {names_of(reference.ignored_start)}."
    if finding.verdict == "match" and dtype not in (None, finding.judged_as):
        yield f"The code did not follow --dtype {dtype}."
    lost_power = finding.verdict == "inconclusive" and finding.power_through_step
    if can_run and (lost_power or (finding.verdict == "match" and as_written.pinned)):
        copies = [tensor.name for tensor in reference.moving if tensor not in reference.pinnable]
        if copies:
            yield (
                f"The reference yields copies of {names_of(copies)}, which cannot be pinned. Its "
                "live tensors would keep more power."
            )

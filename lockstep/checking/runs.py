"""A recording and what was found of it, as the run that a result shows."""

from lockstep.checking.comparison import Comparison
from lockstep.findings import Finding, Match
from lockstep.recording.values import Recording
from lockstep.results import Run
from lockstep_spec import Array


def shown_run(
    name: str,
    finding: Finding,
    recording: Recording,
    parameters: Array,
    comparison: Comparison | None = None,
) -> Run:
    """`parameters` is what to plot at each step."""
    return Run(
        **vars(finding),
        name=name,
        losses=recording.losses.tolist(),
        device=recording.device,
        dtype=recording.dtype,
        version=recording.version,
        parameters=parameters,
        shares=None if comparison is None else comparison.shares.max(axis=1),
    )


def right_by_definition(reference: Recording) -> Finding:
    return Finding(Match(len(reference)), agree_through_step=len(reference))

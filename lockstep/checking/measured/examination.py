"""One comparison of a port with its reference, and what the judge finds of it."""

from collections.abc import Callable
from dataclasses import dataclass

from lockstep.checking.comparison import Comparison
from lockstep.checking.judge import judge
from lockstep.checking.measured import lengths
from lockstep.checking.measured.clipped_loss import hidden_by_clipping
from lockstep.checking.measured.floor import floor_of
from lockstep.checking.measured.reference import Reference
from lockstep.checking.measured.side_by_side import SideBySide
from lockstep.findings import Finding
from lockstep.recording.samples import Inquiry
from lockstep.recording.values import Recording

OPENING_STEPS = 8
"""Most faults act at once, so a long run that looks wrong here is first judged this far."""
LONG_RUN = 4 * OPENING_STEPS  # so that the attempt adds at most a quarter

Amend = Callable[[Comparison, Recording], Comparison]
"""Takes a comparison and the reference's run, and adds what the caller knows of the two sides."""


@dataclass(frozen=True, eq=False)
class Examination:
    reference: Reference
    port: Recording
    comparison: Comparison | None
    """None if the reference cannot serve as one."""
    finding: Finding
    base: Recording
    """The reference's run that the port's was compared with."""
    pinned: bool = False
    real_masks_agree: bool = False
    """Whether the sides were also seen to agree with dropout that does drop."""
    inquiry: Inquiry | None = None
    """One that both runs have already answered."""


def examined(
    runs: SideBySide, compared: Callable[[SideBySide], Comparison], amend: Amend
) -> Examination:
    opening, plain = runs.until(OPENING_STEPS), runs.reference.plain
    is_worth_it = runs.measurement.steps >= LONG_RUN and _looks_wrong(opening)
    comparison = amend(compared(opening), plain) if is_worth_it else None
    if comparison is None or not (comparison.shares[:, 1:] > 1).any():
        comparison = amend(compared(runs), plain)
    finding = judge(comparison)
    finding = hidden_by_clipping(comparison, runs.base, finding) or finding
    return Examination(runs.reference, runs.port, comparison, finding, runs.base, runs.pinned)


def _looks_wrong(runs: SideBySide) -> bool:
    """Whether some tensor has left the floor of its budget."""
    floor = floor_of(runs.measurement).step
    return not (lengths.apart(runs.base, runs.port, steps=len(floor)).step <= floor)[:, 1:].all()

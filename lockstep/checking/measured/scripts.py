"""From two scripts, either of which may be a stored recording, to the result of `diff`."""

import ctypes
import gc
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from lockstep.checking.comparison import Comparison
from lockstep.checking.judge import differs_in_loss_alone, names_of
from lockstep.checking.measured.blind_spots import in_view_of_copies, in_view_of_late_changes
from lockstep.checking.measured.explaining import explained
from lockstep.checking.measured.gates import Gated, examine
from lockstep.checking.measured.pairing.choice import LOAD_EQUAL_WEIGHTS, Choice, Gradients, choose
from lockstep.checking.measured.pairing.proposals import Proposal
from lockstep.checking.measured.printed import other_printed_loss
from lockstep.checking.measured.randomness import in_view_of_randomness
from lockstep.checking.measured.reference import plain_run
from lockstep.checking.measured.script_reference import (
    as_reference,
    starting_at,
    survey,
)
from lockstep.checking.measured.summing_up import result_of
from lockstep.findings import Finding, Inconclusive
from lockstep.recording.values import Recording
from lockstep.results import Result
from lockstep.running.subjects import LiveScript
from lockstep.storage.recordings import Stored

NO_COMMON_START = "The two recordings began at other values, and neither can be run again."
UNWATCHED = "a copy of the weights that is not recorded"


@dataclass(frozen=True, eq=False)
class _Aligned:
    """Both sides in the reference's names and layouts, and with one start."""

    reference: LiveScript | Stored
    port: LiveScript | Stored
    first: Recording
    """What is kept of the reference's survey."""


@dataclass(frozen=True, eq=False)
class _Sides:
    reference: LiveScript | Stored
    port: LiveScript | Stored
    references_survey: Recording
    ports_survey: Recording

    @classmethod
    def surveyed(cls, reference: LiveScript | Stored, port: LiveScript | Stored) -> "_Sides":
        return cls(reference, port, survey(reference), survey(port))

    @property
    def surveys(self) -> tuple[Recording, Recording]:
        return self.references_survey, self.ports_survey

    @property
    def copied_into(self) -> str | None:
        """The side that takes the other's start, where they differ. A recording cannot."""
        if isinstance(self.port, LiveScript):
            return "port"
        return "reference" if isinstance(self.reference, LiveScript) else None

    def aligned(self, proposal: Proposal) -> _Aligned:
        pairing, first = proposal.pairing, self.references_survey
        start = dict(first.opening.start)
        if self.copied_into == "reference":
            ports = pairing.as_reference(self.ports_survey.opening.start)
            start |= {name: ports[name] for name in proposal.starts_apart}
        paired = [tensor for tensor in first.tensors if tensor.name in pairing.reference_shapes]
        reference = replace(self.reference, pairing=pairing.of_reference(), parts=first.fused)
        port = replace(self.port, pairing=pairing, parts=first.fused)
        if isinstance(reference, LiveScript):
            reference = starting_at(reference, paired, start, start.keys(), proposal.weights)
        if isinstance(port, LiveScript):
            port = starting_at(port, paired, start, proposal.state, proposal.weights)
        if isinstance(reference, LiveScript) and reference.start:
            start |= reference.start.read(1)  # the same values, but held on the disk
        opening = replace(first.opening, start=start, gradients={})
        return _Aligned(reference, port, replace(first, head=[], opening=opening))

    def first_gradients(self, proposal: Proposal) -> tuple[Gradients, Gradients]:
        aligned = self.aligned(proposal)
        if self.copied_into == "port":
            return self.references_survey.opening.gradients, survey(aligned.port).opening.gradients
        ports = proposal.pairing.as_reference(self.ports_survey.opening.gradients)
        return survey(aligned.reference).opening.gradients, ports


def judge_scripts(
    reference: LiveScript | Stored,
    port: LiveScript | Stored,
    steps: int,
    dtype: str | None,
    pins_path: Path,
) -> Result:
    sides = _Sides.surveyed(reference, port)
    choice = choose(*sides.surveys, sides.first_gradients if sides.copied_into else None)
    paired = choice.shown(*sides.surveys, sides.copied_into)
    if obstacle := choice.obstacle():
        return Result(**vars(obstacle), pairing=paired)
    if paired.starts and not sides.copied_into:
        return Result(Inconclusive(), f"{NO_COMMON_START} {LOAD_EQUAL_WEIGHTS}", pairing=paired)

    aligned, may_be_crossed = sides.aligned(choice.proposal), _may_be_crossed(sides, choice)
    del sides
    _give_memory_back()
    gated = _examined(aligned, choice, steps, dtype, pins_path)
    examination = choice.unless_a_guess(in_view_of_randomness(gated.deciding))
    examination = in_view_of_copies(in_view_of_late_changes(examination))
    where = examination.finding.first_divergence
    may_be_crossed &= where is not None and where.step == 1
    if may_be_crossed and (doubt := _crossed_values(_Sides.surveyed(reference, port), choice)):
        examination = replace(examination, finding=Finding(Inconclusive(), doubt))
    gated = replace(gated, deciding=examination)
    finding, remarks = explained(gated, aligned.port, pins_path), list(_remarks(gated))
    if printed := other_printed_loss(gated.port, gated.reference.plain):
        if finding.verdict == "mismatch":
            finding = finding.with_evidence(diagnoses=[*finding.diagnoses, printed])
        else:
            remarks.append(f"The printed losses differ: {printed.detail}.")
    result = result_of(finding, remarks, gated)
    return replace(result, pairing=paired)


def _give_memory_back() -> None:
    """The surveys and the pairing's pieces held eight copies of the model, and glibc keeps two."""
    gc.collect()
    with suppress(AttributeError, TypeError):  # another C library
        ctypes.CDLL(None).malloc_trim(0)


def _examined(
    sides: _Aligned, choice: Choice, steps: int, dtype: str | None, pins_path: Path
) -> Gated:
    def amend(comparison: Comparison, plain: Recording) -> Comparison:
        """Lockstep only infers a script's loss, so it is no fault if that alone differs."""
        comparison = choice.with_strays(comparison, plain)
        unwatched = dict.fromkeys([*plain.unwatched, *comparison.port.unwatched], UNWATCHED)
        comparison = replace(comparison, unjudged=unwatched | dict(comparison.unjudged))
        is_shown = plain.shows_loss and comparison.port.shows_loss
        counts = is_shown and not differs_in_loss_alone(comparison)
        return comparison if counts else comparison.without_loss()

    own = sides.reference
    reference = as_reference(own, plain_run(own, steps, thins_head=True), steps, sides.first)
    return examine(sides.port, reference, pins_path, dtype, amend)


def _may_be_crossed(sides: _Sides, choice: Choice) -> bool:
    """Two layers of one size draw each other's values if a script makes them in another order."""
    share_a_generator = len({run.opening.framework for run in sides.surveys}) == 1
    is_renamed = any(own != [name] for name, own in choice.pairing.sources.items())
    return share_a_generator and is_renamed and bool(sides.copied_into)


def _crossed_values(sides: _Sides, choice: Choice) -> str:
    by_use = choose(*sides.surveys, sides.first_gradients, trusts_values=False)
    sources = choice.pairing.sources
    crossed = [k for k, own in by_use.pairing.sources.items() if own != sources.get(k, own)]
    if not (crossed and by_use.is_exact):
        return ""
    return (
        f"The models compute the same, but the port has the values of {names_of(crossed)} in other "
        "layers. If it loads them, that is the fault. If it only draws them in another order, have "
        "both sides load the same starting weights."
    )


def _remarks(gated: Gated) -> Iterator[str]:
    if overflows := gated.port.overflows:
        yield f"The port's loss scale cancelled {overflows:,} of its updates, which overflowed."
    examination = gated.deciding
    comparison, base, port = examination.comparison, examination.base, examination.port
    where = examination.finding.first_divergence
    if comparison is None or comparison.judges_loss or (where and where.quantity == "loss"):
        return
    if not (base.shows_loss and port.shows_loss):
        side = "port" if base.shows_loss else "reference"
        yield f"The loss was not judged, since the {side} shows none."
        return
    true, own = base.losses[: len(comparison)], port.losses[: len(comparison)]
    row = int(np.argmax(np.abs(own - true)))
    yield (
        f"The loss was not judged. It differs (at step {row + 1}, {own[row]:.6g} against the "
        f"reference's {true[row]:.6g}) where the updates agree. A factor or a penalty that one "
        "side applies elsewhere can do that."
    )

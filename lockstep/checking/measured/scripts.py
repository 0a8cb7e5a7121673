"""From two scripts, either of which may be a stored recording, to the result of `diff`."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from lockstep.checking.comparison import Comparison
from lockstep.checking.judge import differs_in_loss_alone
from lockstep.checking.measured.budget import measure
from lockstep.checking.measured.examination import (
    Examination,
    examine,
    examine_against_stored,
    randomness,
)
from lockstep.checking.measured.measurement import Measurement
from lockstep.checking.measured.mistakes import explained
from lockstep.checking.measured.pairing.choice import (
    LOAD_EQUAL_WEIGHTS,
    SURVEY,
    Choice,
    Gradients,
    choose,
)
from lockstep.checking.measured.pairing.proposals import Proposal
from lockstep.checking.measured.reference import Reference, plain_run
from lockstep.checking.measured.summing_up import result_of
from lockstep.recording.pins import Pins
from lockstep.recording.values import Budget, Opening, Quantity, Recording
from lockstep.results import Finding, Inconclusive, Result
from lockstep.running.side import Scratch
from lockstep.running.subjects import LiveScript, Subject
from lockstep.storage.recordings import Stored
from lockstep_spec import Array, InputError, WorkerError

UNSEEN_BATCH = [1024]  # rows, for a script that calls no layer: enough to allow for long sums

Either = LiveScript | Stored


def judge_scripts(reference: Either, port: Either, steps: int, scratch: Scratch) -> Result:
    surveys = survey(reference), survey(port)
    sides = _Sides(reference, port, surveys, scratch)
    choice = choose(*surveys, sides.trial if sides.copied_into else None)
    paired = choice.shown(*surveys, sides.copied_into)
    obstacle = choice.obstacle()
    if not obstacle and choice.proposal.starts_apart and not sides.copied_into:
        message = "The two recordings began at other values, and neither can be run again."
        obstacle = Finding(Inconclusive(), f"{message} {LOAD_EQUAL_WEIGHTS}")
    if obstacle:
        return Result(**vars(obstacle), pairing=paired)

    def amend(comparison: Comparison, plain: Recording) -> Comparison:
        comparison = choice.with_strays(comparison, plain)
        return comparison if _loss_counts(comparison, plain) else comparison.without_loss()

    reference, port, start = sides.paired(choice.proposal)
    known = as_reference(
        reference, plain_run(reference, steps), steps, replace(_opening(surveys[0]), start=start)
    )
    if isinstance(reference, Stored):
        budget, pins = _stored_budget(reference, known, can_pin=isinstance(port, LiveScript))
        examination = examine_against_stored(port, known, budget, pins, amend)
    else:
        examination = examine(port, known, scratch.path(), amend=amend)
    examination = replace(
        examination, finding=choice.unless_a_guess(examination, examination.finding)
    )
    finding = explained(examination, None)
    return replace(
        result_of(finding, _remarks(examination), examination, examination), pairing=paired
    )


def survey(script: Subject) -> Recording:
    if (seen := script.record(SURVEY)).error:
        raise WorkerError(seen.error)
    return seen


def as_reference(script: Subject, plain: Recording, steps: int, opening: Opening) -> Reference:
    reference = Reference(
        script,
        plain,
        stops_early=len(plain) == steps,
        batch_shape=opening.batch_shape or UNSEEN_BATCH,
        learning_rate=next((own.get("learning_rate") for own in plain.optimizers[0]), None),
        start={name: opening.start[name] for name in plain.shapes if name in opening.start},
        nudged=settable(plain.tensors, opening.start),
    )
    return replace(reference, pinnable=reference.moving)


def settable(tensors: list[Quantity], start: Mapping[str, Array]) -> list[Quantity]:
    """A buffer of whole numbers may be a mask, which has no last bit to nudge."""
    known = (tensor for tensor in tensors if tensor.name in start and tensor.kind != "counter")
    return [
        t for t in known if t.kind == "parameter" or (start[t.name] != np.rint(start[t.name])).any()
    ]


def start_file(tensors: list[Quantity], start: Mapping[str, Array], scratch: Scratch) -> Pins:
    pins = Pins(str(scratch.path()), tensors)
    pins.append(start)
    return pins


def budgets_to_store(reference: Reference, values: Pins) -> dict[str, Budget]:
    """For a port that runs freely, and for one that is pinned to these values."""
    free = Measurement(reference, reference.format, None, len(reference.plain))
    if message := randomness(free):
        raise InputError(message.replace("The reference", "The script"))
    pins = replace(values, only=[tensor.name for tensor in reference.pinnable])
    return {"free": measure(free), "pinned": measure(replace(free, pins=pins))}


class _Sides:
    """The two sides, and the way to make them begin alike."""

    def __init__(
        self,
        reference: Either,
        port: Either,
        surveys: tuple[Recording, Recording],
        scratch: Scratch,
    ) -> None:
        self._reference, self._port, self._surveys, self._scratch = (
            reference,
            port,
            surveys,
            scratch,
        )
        live = [
            name
            for name, side in (("port", port), ("reference", reference))
            if isinstance(side, LiveScript)
        ]
        self.copied_into = next(iter(live), None)

    def paired(self, proposal: Proposal) -> tuple[Either, Either, dict[str, Array]]:
        """Both in the reference's names and layouts, and the start that they then have."""
        pairing, (own, other) = proposal.pairing, map(_opening, self._surveys)
        start = {name: own.start[name] for name in pairing.reference_shapes if name in own.start}
        tensors = [tensor for tensor in self._surveys[0].tensors if tensor.name in start]
        reference = replace(self._reference, pairing=Choice(proposal, {}).references_own)
        port, copied = replace(self._port, pairing=pairing), []
        if proposal.starts_apart and isinstance(port, LiveScript):
            state = [tensor for tensor in tensors if tensor.name in proposal.state]
            port = replace(port, start=start_file(state, start, self._scratch))
        elif proposal.starts_apart:
            ports = pairing.as_reference(other.start)
            start |= {name: ports[name] for name in proposal.starts_apart}
            copied = [tensor for tensor in tensors if tensor.name in proposal.starts_apart]
        if isinstance(reference, LiveScript):
            written = list({t.name: t for t in settable(tensors, start) + copied}.values())
            reference = replace(reference, start=start_file(written, start, self._scratch))
        return reference, port, start

    def trial(self, proposal: Proposal) -> tuple[Gradients, Gradients]:
        reference, port, _ = self.paired(proposal)
        own, other = (_opening(run).gradients for run in self._surveys)
        if self.copied_into == "port":
            return own, _opening(survey(port)).gradients
        return _opening(survey(reference)).gradients, proposal.pairing.as_reference(other)


def _opening(survey: Recording) -> Opening:
    assert survey.opening
    return survey.opening


def _stored_budget(
    stored: Stored, reference: Reference, can_pin: bool
) -> tuple[Budget, Pins | None]:
    names = [tensor.name for tensor in stored.run.tensors]
    columns = [0, *(1 + names.index(name) for name in reference.plain.shapes)]
    budget = stored.budgets["pinned" if can_pin else "free"].of(len(reference.plain), columns)
    if len(budget.tables["step"]) == len(reference.plain):
        budget = replace(budget, doubt="")  # that was about a later step
    pins = replace(stored.values, only=[tensor.name for tensor in reference.pinnable])
    return budget, pins if can_pin else None


def _loss_counts(comparison: Comparison, reference: Recording) -> bool:
    """Lockstep only infers a script's loss, so it is no fault if that alone differs."""
    return (
        reference.shows_loss
        and comparison.port.shows_loss
        and not differs_in_loss_alone(comparison)
    )


def _remarks(examination: Examination) -> Iterator[str]:
    comparison, runs = (
        examination.comparison,
        {"reference": examination.base, "port": examination.port},
    )
    if comparison is None or comparison.judges_loss:
        return
    if hidden := [name for name, run in runs.items() if not run.shows_loss]:
        yield f"The loss was not judged: the {' and the '.join(hidden)} showed none."
        return
    own, true = (
        examination.port.losses[: len(comparison)],
        examination.base.losses[: len(comparison)],
    )
    row = int(np.argmax(np.abs(own - true)))
    yield (
        f"The loss was not judged: the sides differentiate other ones ({true[row]:.6g} and "
        f"{own[row]:.6g} at step {row + 1}) while their updates agree, as a scale or a penalty "
        "can make them."
    )

"""Running both sides in float64, and telling when that has not given the same training."""

import re
from dataclasses import replace
from pathlib import Path
from textwrap import shorten

import numpy as np

from lockstep.checking.measured.artefacts import is_artefact
from lockstep.checking.measured.epsilons import in_view_of_epsilons
from lockstep.checking.measured.examination import Amend, Examination, examined
from lockstep.checking.measured.logic import compare_logic
from lockstep.checking.measured.measurement import Measurement
from lockstep.checking.measured.real_masks import in_view_of_real_masks
from lockstep.checking.measured.reference import WHOLE_STEPS, Reference
from lockstep.checking.measured.side_by_side import SideBySide, port_run
from lockstep.checking.precision import computed_in, formats_held
from lockstep.recording.formats import FLOAT64
from lockstep.recording.parts import whole_name
from lockstep.recording.plan import Plan
from lockstep.recording.samples import LEAST_STEPS, ONLY_SAMPLES, Inquiry
from lockstep.recording.steering import Steering
from lockstep.recording.values import Quantity, Recording
from lockstep.running.subjects import LiveScript, Subject
from lockstep.storage.recordings import Stored
from lockstep_spec import Array, WorkerError

SAME_FIRST_LOSS = 1e-3, 16
"""Widening may move the reference's first loss by this share, or by so many units of round-off."""
GIST_LENGTH = 240  # of an error, within a sentence


class NotWidenedError(Exception):
    """Its text says why, as the end of a sentence."""


def examine_widened(
    port: Subject | Recording,
    pins_path: Path,
    amend: Amend,
    as_written: Recording,
    reference: Reference,
    inquiry: Inquiry | None,
) -> Examination:
    """`as_written` is the port's run as it is written."""
    if isinstance(port, Recording):
        raise NotWidenedError("the port is a saved run")
    wide = widened_reference(reference)
    port = _widened(port, "port")
    if len(as_written) <= LEAST_STEPS and take_an_inquiry(port, as_written, reference):
        inquiry = inquiry or ONLY_SAMPLES
    with port_run(port, wide, pins_path, inquiry) as (run, pins):
        _require_same_run(run, as_written, wide.start, "port")
        steering = None if isinstance(wide.subject, Stored) else Steering(pins)
        plan = Plan(len(run), head=WHOLE_STEPS, thins_head=True, updates=True, steering=steering)
        wide = with_its_run(wide, wide.subject.record(replace(plan, inquiry=inquiry)), len(run))
        measurement = Measurement(wide, FLOAT64, pins, wide.plain, len(run))
        runs = SideBySide(run, measurement, len(reference.plain))
        try:
            examination = examined(runs, compare_logic, amend)
        except WorkerError as error:
            raise NotWidenedError(f"the reference failed in float64: {_gist(str(error))}") from None
    if is_artefact(examination, reference.plain, as_written):
        raise NotWidenedError(
            "widening changed one side, as a branch on the dtype or a rounded constant does"
        )
    return in_view_of_real_masks(in_view_of_epsilons(examination, port, pins_path), port)


def take_an_inquiry(port: Subject | Recording, as_written: Recording, reference: Reference) -> bool:
    """Whether both sides can answer one as they usually run. Only live PyTorch code can."""
    are_live = not any(isinstance(side, Stored | Recording) for side in (port, reference.subject))
    runs = as_written, reference.plain
    return are_live and all(str(run.version).startswith("torch") for run in runs)


def widened_reference(reference: Reference) -> Reference:
    """It has the narrow run as its plain one, until `with_its_run`."""
    subject, start = _widened(reference.subject, "reference"), reference.start
    if isinstance(subject, LiveScript | Stored):  # it makes its own constants
        given = set(subject.given_start)
        start = {name: values for name, values in start.items() if whole_name(name) in given}
    started = set(map(whole_name, start))
    nudged = [tensor for tensor in reference.nudged if tensor.name in started]
    return replace(
        reference,
        subject=subject,
        start=start,
        nudged=_in_float64(nudged),
        pinnable=_in_float64(reference.pinnable),
        is_widened=True,
    )


def with_its_run(wide: Reference, run: Recording, steps: int) -> Reference:
    """`run` is the widened one, which must be the same training as the one as written."""
    as_written, run = wide.plain.until(steps), run.expecting(wide.plain.tensors)
    is_finite = np.isfinite(as_written.losses[0])
    if len(run) and not np.isfinite(run.table[-1]).all():  # it followed a port that diverged
        as_written, run = as_written.until(len(run)), replace(run, error=None)
    _require_same_run(run, replace(as_written, extra_steps=0), wide.start, "reference")
    share, units = SAME_FIRST_LOSS
    within = max(share, units * computed_in(as_written).unit) * max(1, abs(run.losses[0]))
    if is_finite and abs(run.losses[0] - as_written.losses[0]) > within:
        raise NotWidenedError("the reference has another first loss in float64")
    return replace(wide, plain=run)


def _in_float64(tensors: list[Quantity]) -> list[Quantity]:
    return [replace(tensor, format=FLOAT64) for tensor in tensors]


def _widened(subject: Subject, side: str) -> Subject:
    if (wide := subject.widened()) is None:
        raise NotWidenedError(f"the {side} was recorded without a widened run")
    return wide


def _require_same_run(
    run: Recording, as_written: Recording, start: dict[str, Array], side: str
) -> None:
    if run.error and (len(run) < len(as_written) or not as_written.error):
        raise NotWidenedError(f"the {side} fails in float64: {_gist(run.error)}")
    if (len(run), run.extra_steps) != (len(as_written), as_written.extra_steps):
        raise NotWidenedError(f"the {side} takes other steps in float64")
    for tensor, format in zip(run.tensors, formats_held(run, start), strict=True):
        if tensor.kind == "parameter" and format != FLOAT64:
            raise NotWidenedError(f"the {side} keeps {tensor.name} in {format.name}")


def _gist(error: str) -> str:
    """From the last line that names an exception on."""
    own = error.partition("\nIts last output:")[0]
    starts = [found.start() for found in re.finditer(r"(?m)^\s*\S*(Error|Exception): ", own)]
    return shorten(own[max(starts, default=0) :], GIST_LENGTH, placeholder=" …").rstrip(".")

"""`lockstep record`: store one side of a diff."""

import os
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from lockstep.checking.measured.pairing.pieces import surveyed
from lockstep.checking.measured.reference import WHOLE_STEPS, Reference, usable
from lockstep.checking.measured.script_reference import (
    as_reference,
    budgets_to_store,
    starting_at,
    survey,
)
from lockstep.checking.measured.widening import NotWidenedError, widened_reference, with_its_run
from lockstep.commands.script_setting import (
    DEFAULT_STEPS,
    launcher_rank,
    runnable,
    script_options,
    time_limit,
)
from lockstep.commands.setting import path_of
from lockstep.recording.formats import FLOAT64
from lockstep.recording.parts import whole_name
from lockstep.recording.pins import stored_in
from lockstep.recording.plan import Plan
from lockstep.recording.values import Recording
from lockstep.reporting import deliver
from lockstep.results import Recorded
from lockstep.running.launcher import launching
from lockstep.running.subjects import LiveScript
from lockstep.storage import recordings
from lockstep.storage.files import PathLike
from lockstep.storage.recordings import WIDENED, Made
from lockstep_spec import WorkerError


def record(script: PathLike | Callable[[], object], output: PathLike, **options: Any) -> Recorded:
    """Run a script, and store all that `diff` needs of it in the folder `output`.

    `script` and the keywords are as for `diff`, where the one side's name is `script`.
    """
    settings = script_options(options)
    pythons, devices = settings.running.sides(["script"])
    own, steps, rank = runnable(script), settings.running.steps or DEFAULT_STEPS, launcher_rank()
    plan = Plan(steps, head=WHOLE_STEPS, thins_head=rank is None, updates=True)
    with launching(pythons, devices, time_limit(settings)) as launch:
        live = LiveScript(launch, "script", own, devices.get("script", settings.recipe().device))
        if rank:  # the first worker gathers every tensor, for which the others must run along
            made = _under_launcher(live, plan, Path(output))
        else:
            with recordings.drafting(output) as draft:
                plan = replace(plan, store=str(draft))
                made = (
                    _alone(live, plan)
                    if rank is None
                    else _under_launcher(live, plan, Path(output))
                )
                recordings.complete(draft, str(path_of(script, "SCRIPT")), steps, made)
    stored = None if rank else os.fspath(output)
    run, tensors = made.run, len(made.survey.tensors)
    result = Recorded(stored, len(run), tensors, run.version, run.device, bool(made.budgets))
    return deliver(result, None)


def _alone(script: LiveScript, plan: Plan) -> Made:
    """With the tolerance, since the machine that compares may be unable to measure it."""
    assert plan.store
    first = survey(script)
    start = first.opening.start
    weights = [own.name for own in surveyed(first, FLOAT64) if not own.is_constant]
    script = starting_at(replace(script, parts=first.fused), first.tensors, start, start, weights)
    run = usable(script.record(plan), "script")
    reference = as_reference(script, run, plan.limit, first)
    wide = _widened(reference, first, replace(plan, store=str(Path(plan.store, WIDENED))))
    values = stored_in(plan.store, first.tensors)[0]
    return Made(run, first, budgets_to_store(reference, values, can_widen=bool(wide)), wide)


def _widened(reference: Reference, first: Recording, plan: Plan) -> Made | None:
    assert plan.store
    Path(plan.store).mkdir()
    try:
        wide = widened_reference(reference)
        wide = with_its_run(wide, wide.subject.record(plan), len(reference.plain))
        started = set(map(whole_name, wide.start))
        start = {name: values for name, values in first.opening.start.items() if name in started}
        declared = {whole_name(tensor.name): tensor.format for tensor in wide.plain.tensors}
        tensors = [replace(tensor, format=declared[tensor.name]) for tensor in first.tensors]
        first = replace(first, tensors=tensors, opening=replace(first.opening, start=start))
        values = stored_in(plan.store, tensors)[0]
        return Made(wide.plain, first, budgets_to_store(wide, values, can_widen=False))
    except (NotWidenedError, WorkerError):  # `diff` will say that it is judged as written
        shutil.rmtree(plan.store)
        return None


def _under_launcher(script: LiveScript, plan: Plan, output: Path) -> Made:
    """The workers meet only once, so one run must show everything."""
    job = "-".join(os.environ.get(name, "") for name in ("TORCHELASTIC_RUN_ID", "MASTER_PORT"))
    shared = output.resolve().with_name(f".{output.resolve().name}.{quote(job, safe='')}.tmp")
    try:
        run = replace(script, shared_overlay=shared).record(replace(plan, survey=True))
    finally:
        if plan.store:
            shutil.rmtree(shared, ignore_errors=True)
    return Made(usable(run, "script"), run, {})

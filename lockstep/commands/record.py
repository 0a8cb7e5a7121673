"""`lockstep record`: store one side of a diff."""

import os
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from lockstep.checking.measured.reference import WHOLE_STEPS, usable
from lockstep.checking.measured.scripts import (
    as_reference,
    budgets_to_store,
    settable,
    start_file,
    survey,
)
from lockstep.commands.script_setting import (
    DEFAULT_STEPS,
    launcher_rank,
    line_of,
    runnable,
    script_options,
    time_limit,
)
from lockstep.recording.pins import stored_in
from lockstep.recording.recorder import Plan
from lockstep.recording.values import Budget, Opening, Recording
from lockstep.reporting import deliver
from lockstep.results import Recorded
from lockstep.running.launcher import launching
from lockstep.running.subjects import LiveScript
from lockstep.storage import recordings
from lockstep.storage.files import PathLike

Made = tuple[Recording, Opening, dict[str, Budget]]


def record(script: PathLike | Callable[[], object], output: PathLike, **options: Any) -> Recorded:
    """Run a script, and store all that `diff` needs of it in the folder `output`.

    `script` and the keywords are as for `diff`, where the one side's name is `script`.
    """
    settings = script_options(options)
    pythons, devices = settings.running.sides(["script"])
    own, steps, rank = runnable(script), settings.running.steps or DEFAULT_STEPS, launcher_rank()
    plan = Plan(steps, head=WHOLE_STEPS, updates=True)
    with launching(pythons, devices, time_limit(settings)) as launch:
        live = LiveScript(launch, "script", own, devices.get("script", settings.recipe().device))
        if rank:  # the first worker gathers every tensor, for which the others must run along
            run, _, budgets = _under_launcher(live, plan, Path(output))
        else:
            with recordings.drafting(output) as draft:
                plan = replace(plan, store=str(draft))
                run, opening, budgets = (
                    _alone(live, plan)
                    if rank is None
                    else _under_launcher(live, plan, Path(output))
                )
                recordings.complete(draft, str(line_of(script)), run, opening, steps, budgets)
    stored = None if rank else os.fspath(output)
    return deliver(
        Recorded(stored, len(run), len(run.tensors), run.version, run.device, bool(budgets)), None
    )


def _alone(script: LiveScript, plan: Plan) -> Made:
    """With the tolerance, since the machine that compares may be unable to measure it."""
    first = survey(script)
    assert first.opening
    assert plan.store
    start = first.opening.start
    script = replace(
        script, start=start_file(settable(first.tensors, start), start, script.launcher.scratch)
    )
    run = usable(script.record(plan), "script")
    reference = as_reference(script, run, plan.limit, first.opening)
    return run, first.opening, budgets_to_store(reference, stored_in(plan.store, run.tensors)[0])


def _under_launcher(script: LiveScript, plan: Plan, output: Path) -> Made:
    """The workers meet only once, so one run must show everything."""
    job = "-".join(os.environ.get(name, "") for name in ("TORCHELASTIC_RUN_ID", "MASTER_PORT"))
    shared = output.resolve().with_name(f".{output.resolve().name}.{job.replace(os.sep, '-')}.tmp")
    try:
        run = usable(
            replace(script, shared_overlay=shared).record(replace(plan, survey=True)), "script"
        )
    finally:
        if plan.store:
            shutil.rmtree(shared, ignore_errors=True)
    assert run.opening
    return run, run.opening, {}

"""`lockstep record`: store one side of a diff."""

import os
import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

from lockstep.checking.measured.reference import WHOLE_STEPS, usable
from lockstep.checking.measured.script_reference import (
    as_reference,
    budgets_to_store,
    starting_at,
    survey,
)
from lockstep.commands.script_setting import (
    DEFAULT_STEPS,
    launcher_rank,
    runnable,
    script_options,
    time_limit,
)
from lockstep.commands.setting import path_of
from lockstep.recording.pins import stored_in
from lockstep.recording.plan import Plan
from lockstep.recording.values import Budget, Recording
from lockstep.reporting import deliver
from lockstep.results import Recorded
from lockstep.running.launcher import launching
from lockstep.running.subjects import LiveScript
from lockstep.storage import recordings
from lockstep.storage.files import PathLike

Made = tuple[Recording, Recording, dict[str, Budget]]
"""The run, its survey, and its budgets."""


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
        run_once = _alone if rank is None else partial(_under_launcher, output=Path(output))
        if rank:  # the first worker gathers every tensor, for which the others must run along
            run, first, budgets = run_once(live, plan)
        else:
            with recordings.drafting(output) as draft:
                run, first, budgets = run_once(live, replace(plan, store=str(draft)))
                recordings.complete(
                    draft, str(path_of(script, "SCRIPT")), run, first, steps, budgets
                )
    stored = None if rank else os.fspath(output)
    result = Recorded(stored, len(run), len(first.tensors), run.version, run.device, bool(budgets))
    return deliver(result, None)


def _alone(script: LiveScript, plan: Plan) -> Made:
    """With the tolerance, since the machine that compares may be unable to measure it."""
    assert plan.store
    first = survey(script)
    script = replace(starting_at(script, first.tensors, first.opening.start), parts=first.fused)
    run = usable(script.record(plan), "script")
    reference = as_reference(script, run, plan.limit, first)
    return run, first, budgets_to_store(reference, stored_in(plan.store, first.tensors)[0])


def _under_launcher(script: LiveScript, plan: Plan, output: Path) -> Made:
    """The workers meet only once, so one run must show everything."""
    job = "-".join(os.environ.get(name, "") for name in ("TORCHELASTIC_RUN_ID", "MASTER_PORT"))
    shared = output.resolve().with_name(f".{output.resolve().name}.{quote(job, safe='')}.tmp")
    try:
        run = replace(script, shared_overlay=shared).record(replace(plan, survey=True))
    finally:
        if plan.store:
            shutil.rmtree(shared, ignore_errors=True)
    return usable(run, "script"), run, {}

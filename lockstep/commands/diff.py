"""`lockstep diff`: judge two training scripts as they are."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from lockstep.checking.measured.scripts import judge_scripts
from lockstep.commands.script_setting import (
    DEFAULT_STEPS,
    launcher_rank,
    runnable,
    script_options,
    time_limit,
)
from lockstep.commands.setting import path_of
from lockstep.findings import Failure
from lockstep.options import port_dtype
from lockstep.reporting import deliver, reporting_errors
from lockstep.results import Result
from lockstep.running.launcher import launching
from lockstep.running.scripts import Script
from lockstep.running.side import together
from lockstep.running.subjects import LiveScript
from lockstep.running.targets import InMemory
from lockstep.storage import recordings
from lockstep.storage.files import PathLike, protect
from lockstep.storage.recordings import Stored
from lockstep.storage.runs import steps_to_judge
from lockstep_spec import InputError, WorkerError

SIDES = "reference", "port"


@reporting_errors
def diff(
    reference: PathLike | Callable[[], object],
    port: PathLike | Callable[[], object] | None = None,
    *,
    dtype: object = None,
    report: PathLike | None = None,
    **options: Any,
) -> Result:
    """Judge whether two scripts train the same, and on a mismatch find the first wrong step.

    A side is a script with its arguments in one string, a recording's folder, or a function
    without arguments. Without `port`, the reference is both sides. `dtype` is the format that the
    port is meant to be as narrow as. The other keywords are `steps`, `device`, `python` and
    `timeout`.
    """
    settings, narrow = script_options(options), port_dtype(dtype)
    pythons, devices = settings.running.sides(SIDES)
    if launcher_rank() is not None:
        raise InputError("diff runs in one process. Under a launcher, use `lockstep record`.")
    sides = dict(
        zip(SIDES, map(_side, (reference, reference if port is None else port)), strict=True)
    )
    stored = {name: side for name, side in sides.items() if isinstance(side, Stored)}
    files = [side.name for side in sides.values() if isinstance(side, Script)]
    protect(
        [*files, *(file for side in stored.values() for file in side.folder.rglob("*"))], [report]
    )
    if stored and port is None:
        raise InputError("A recording agrees with itself. Give the side to compare it with.")
    if unused := stored.keys() & {*pythons, *devices}:
        raise InputError(f"The {min(unused)} is a recording: it takes no --python or --device.")
    if "reference" in stored and not stored["reference"].budgets:
        raise InputError(
            f"{reference} was recorded under a launcher, where no tolerance can be measured. Give "
            "it as the port, with a single process as the reference."
        )
    cut = [side.asked_steps for side in stored.values() if len(side.run) == side.asked_steps]
    whole = max((side.asked_steps for side in stored.values()), default=DEFAULT_STEPS)
    steps = steps_to_judge(settings.running.steps, min(cut, default=None)) or whole

    try:
        with launching(pythons, devices, time_limit(settings)) as launch:
            live = {
                name: LiveScript(launch, name, side, devices.get(name, settings.recipe().device))
                for name, side in sides.items()
                if not isinstance(side, Stored)
            }
            if len(live) == len(SIDES):
                live["reference"], live["port"] = live["reference"].sharing_worker(live["port"])
            if apart := [side for side in live.values() if not side.shares_worker]:
                together(side.preload for side in apart)
            own, other = ((live | stored)[name] for name in SIDES)
            result = judge_scripts(own, other, steps, narrow, launch.scratch.path())
    except WorkerError as error:
        result = Result(Failure(), str(error))
    command = settings.command(
        "diff", path_of(reference, "SCRIPT"), path_of(port, "SCRIPT"), dtype=narrow
    )
    return deliver(replace(result, command=command), report)


def _side(source: object) -> Script | InMemory | Stored:
    folder = "" if callable(source) else str(source).removesuffix(recordings.INDEX)
    is_folder = os.path.isdir(folder)  # noqa: PTH112 (a line may be too long for a path)
    return recordings.load(Path(folder)) if is_folder else runnable(source)
